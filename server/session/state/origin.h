#pragma once

#include <string>
#include <vector>

#include "gradus/server/session/state/settings.h"

namespace gradus::session {

// The request that created a session, kept in a few bytes so that a rerun of the same script can be
// told from another job that wants the same id. It covers every field of SessionSpec by reflection.
class Origin {
 public:
  Origin() = default;
  // `resolved` is `asked.spec` with its defaults.
  Origin(const Settings& asked, const core::Spec& resolved, const core::Vector& start);

  // Says in words what another request asks for differently, or gives an empty text. The dimensions
  // must be equal. Stop rules are not compared.
  std::string Difference(const Settings& asked, const core::Spec& resolved,
                         const core::Vector& start) const;
  // These are the stop rules of the latest request to create or resume the session.
  const core::StopRules& stop() const { return stop_; }
  void SetStop(const core::StopRules& stop) { stop_ = stop; }

  GRADUS_FIELDS(terms_, stop_)

 private:
  struct Term {
    std::string name;
    std::string value;
    bool defaulted;  // Two defaults agree, even if a release has changed the value.

    GRADUS_FIELDS(name, value, defaulted)
  };

  std::vector<Term> terms_;
  core::StopRules stop_;
};

}  // namespace gradus::session
