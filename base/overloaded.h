// A visitor for std::visit, made of one lambda for each alternative.
#pragma once

namespace mayfly::base {

template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};

}  // namespace mayfly::base
