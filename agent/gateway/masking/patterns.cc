#include "agent/gateway/masking/patterns.h"

#include <algorithm>
#include <cctype>

#include "agent/gateway/filters/filter.h"
#include "agent/gateway/masking/escapes.h"
#include "agent/net/base64.h"
#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

constexpr std::int64_t kStepsPerEscape = 8;

std::string utf8_of(char32_t code) {
  if (code < 0x80) {
    return {static_cast<char>(code)};
  }
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string bytes(1, static_cast<char>(0xff80 >> more | code >> 6 * more));
  for (int i = more - 1; i >= 0; --i) {
    bytes += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
  }
  return bytes;
}

/// Many servers take a header for Latin-1, and write it out as UTF-8.
std::string latin1_as_utf8(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    text += utf8_of(byte);
  }
  return text;
}

/// The digits that depend on `bytes` alone, where they follow `shift` others.
std::string base64_within(std::string_view bytes, std::size_t shift) {
  const std::string digits = to_base64(std::string(shift, '\0').append(bytes));
  return digits.substr(0, (shift + bytes.size()) * 8 / 6).substr((shift * 8 + 5) / 6);
}

/// The same to the end, with the padding.
std::string base64_ending(std::string_view bytes, std::size_t shift) {
  return to_base64(std::string(shift, '\0').append(bytes)).substr((shift * 8 + 5) / 6);
}

/// Whether `text` starts with one. `may_grow` is set if more text could change the answer.
bool has_base64_digit(std::string_view text, bool& may_grow) {
  if (text.empty()) {
    may_grow = true;
    return false;
  }
  const auto is_digit = [](char32_t c) {
    return c == '+' || c == '/' || (c < 0x80 && std::isalnum(static_cast<int>(c)) != 0);
  };
  if (!starts_escape(text.front())) {
    return is_digit(static_cast<unsigned char>(text.front()));
  }
  const Escape escape(text);
  may_grow = may_grow || escape.is_unfinished();
  return std::ranges::any_of(escape.readings(), is_digit, &Escape::Reading::code);
}

std::string in_url_alphabet(std::string digits) {
  std::ranges::replace(digits, '+', '-');
  std::ranges::replace(digits, '/', '_');
  return digits;
}

}  // namespace

Patterns::Patterns() {
  for (std::size_t byte = 0; byte < may_start_.size(); ++byte) {
    may_start_[byte] = starts_escape(static_cast<char>(byte));
  }
}

void Patterns::add_secret(std::string_view value, const std::string& placeholder) {
  // A server drops the spaces around a header's value.
  value = base::trim(value);
  if (value.size() < kMinBytes) {
    return;
  }
  add(secrets_, std::string(value), placeholder);
  add(secrets_, latin1_as_utf8(value), placeholder);
  // The digits that follow keep their meaning only if the two sizes differ by a multiple of three.
  const std::string padded =
      placeholder + std::string((value.size() + 2 * placeholder.size()) % 3, '*');
  for (std::size_t shift = 0; shift < 3; ++shift) {
    // As a password, which is the end of a login.
    add(secrets_, base64_ending(":" + std::string(value), shift),
        base64_ending(":" + placeholder, shift));
    const std::string digits = base64_within(value, shift);
    const std::string replacement = base64_within(padded, shift);
    add(secrets_, digits, replacement);
    add(secrets_, in_url_alphabet(digits), in_url_alphabet(replacement));
  }
}

void Patterns::add_login(std::string sent, std::string written) {
  // Otherwise a guest could have each few bytes of a reply swell to many.
  if (sent == written || written.size() > 16 * sent.size()) {
    return;
  }
  add(logins_, std::move(sent), std::move(written));
  if (logins_.size() > kMaxLogins) {
    const Pattern& oldest = logins_.front();
    std::erase(by_first_byte_[static_cast<unsigned char>(oldest.text.front())], &oldest);
    logins_.pop_front();
  }
}

void Patterns::add(std::deque<Pattern>& list, std::string text, std::string replacement) {
  if (std::ranges::find(list, text, &Pattern::text) != list.end()) {
    return;
  }
  const auto first = static_cast<unsigned char>(text.front());
  longest_ = std::max(longest_, text.size());
  list.push_back({std::move(text), std::move(replacement), &list == &logins_});
  by_first_byte_[first].push_back(&list.back());
  may_start_[first] = true;
}

Patterns::Match Patterns::match(std::string_view text) {
  Match best;
  const auto follow_those_from = [&](unsigned char first) {
    for (const Pattern* pattern : by_first_byte_[first]) {
      follow(*pattern, text, best);
    }
  };
  const auto first = static_cast<unsigned char>(text.front());
  follow_those_from(first);
  if (starts_escape(text.front())) {
    const Escape escape(text);
    best.may_grow = best.may_grow || escape.is_unfinished();
    for (const Escape::Reading& reading : escape.readings()) {
      if (reading.code < 0x100 && reading.code != first) {
        follow_those_from(reading.code);
      }
      if (reading.code >= 0x80) {
        follow_those_from(utf8_of(reading.code).front());
      }
    }
  }
  return best;
}

void Patterns::follow(const Pattern& pattern, std::string_view text, Match& best) {
  const std::string_view wanted = pattern.text;
  branches_.assign(1, {0, 0});
  while (!branches_.empty()) {
    auto [matched, at] = branches_.back();
    branches_.pop_back();
    for (; matched < wanted.size() && at < text.size(); ++matched, ++at) {
      spend(1);
      if (starts_escape(text[at])) {
        spend(kStepsPerEscape);
        const Escape escape(text.substr(at));
        best.may_grow = best.may_grow || escape.is_unfinished();
        for (const auto& [code, size] : escape.readings()) {
          if (code == static_cast<unsigned char>(wanted[matched])) {
            branches_.emplace_back(matched + 1, at + size);
          } else if (const std::string bytes = utf8_of(code);
                     wanted.substr(matched).starts_with(bytes)) {
            branches_.emplace_back(matched + bytes.size(), at + size);
          }
        }
      }
      if (text[at] != wanted[matched] && (text[at] != '+' || wanted[matched] != ' ')) {
        break;
      }
    }
    if (matched < wanted.size()) {
      best.may_grow = best.may_grow || at == text.size();
    } else if (at > best.size &&
               !(pattern.is_login && has_base64_digit(text.substr(at), best.may_grow))) {
      best.size = at;
      best.replacement = pattern.replacement;
    }
  }
}

void Patterns::allow_for(std::size_t bytes) {
  steps_left_ =
      std::min(steps_left_, kMaxStepsSaved) + kStepsPerByte * static_cast<std::int64_t>(bytes);
}

void Patterns::spend(std::int64_t steps) {
  steps_left_ -= steps;
  if (steps_left_ < 0) {
    refuse("it repeats the start of one so often that the search would take too long");
  }
}

}  // namespace mayfly::agent::gateway
