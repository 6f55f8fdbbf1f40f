#pragma once

#include <string>

#include "gradus/core/base/error.h"
#include "gradus/core/run.h"
#include "gradus/server/session/info.h"

namespace gradus::session {

// The request that created a session, kept in a few bytes so that a rerun of the same script can be
// told from another job that wants the same id.
class Origin {
 public:
  Origin() = default;
  // `resolved` is `asked.spec` with its defaults.
  Origin(const Settings& asked, const core::Spec& resolved, const core::Vector& start);

  // What `other` asks for differently, in words, or nothing. The dimensions are equal, and stop
  // rules are not compared.
  std::string Difference(const Origin& other) const;

  const core::StopRules& stop() const { return stop_; }

  static void Fields(auto& archive, auto& self) { archive(self.terms_, self.stop_); }

 private:
  struct Term {
    std::string value;
    bool defaulted;  // Two defaults agree, even if a release has changed the value.

    static void Fields(auto& archive, auto& self) { archive(self.value, self.defaulted); }
  };

  core::Named<Term> terms_;
  core::StopRules stop_;
};

}  // namespace gradus::session
