// Compiles fmt once. Debian ships it only as a shared library, which static programs cannot link.
#include <fmt/format-inl.h>

// fmt's headers declare these extern, so nothing else instantiates them.
namespace fmt::detail {
template char decimal_point_impl<char>(locale_ref);
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
}  // namespace fmt::detail
