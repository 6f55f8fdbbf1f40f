#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gradus/client/options.h"
#include "gradus/client/session.h"
#include "gradus/v1/analysis.pb.h"
#include "gradus/v1/job.pb.h"
#include "gradus/v1/lifecycle.pb.h"
#include "gradus/v1/record.pb.h"
#include "gradus/v1/server_info.pb.h"

namespace gradus {

struct CreateOptions {
  std::string id;       // If it is empty, the server picks one.
  bool resume = false;  // Carry on with the session of this id, if this same request made it.
};

// A connection to a server. Every call waits for it, and is sent again if the connection breaks.
// Errors are the server's statuses; see ReasonOf. Any thread may call, and copies share the
// channel.
class Client {
 public:
  explicit Client(ClientOptions options = {});

  // These start or find a session, and fetch its pending query. BasicSession explains Scalar.
  template <class Scalar = double>
  absl::StatusOr<BasicSession<Scalar>> Create(const v1::SessionSpec& spec,
                                              const typename BasicSession<Scalar>::VectorRef& start,
                                              const CreateOptions& options = {}) const {
    return Attach<Scalar>(CreateFromBytes(spec, start.size(), internal::BytesOf(start),
                                          internal::kWireType<Scalar>, options));
  }
  template <class Scalar = double>
  absl::StatusOr<BasicSession<Scalar>> CreateAtZero(const v1::SessionSpec& spec,
                                                    Eigen::Index dimension,
                                                    const CreateOptions& options = {}) const {
    return Attach<Scalar>(
        CreateFromBytes(spec, dimension, "", internal::kWireType<Scalar>, options));
  }
  template <class Scalar = double>
  absl::StatusOr<BasicSession<Scalar>> Open(const std::string& id) const {
    return Attach<Scalar>(Get(id));
  }

  // Wherever there is a `uid`, the session must have it, unless it is empty.
  absl::StatusOr<v1::Session> Get(const std::string& id, const std::string& uid = "") const;
  absl::StatusOr<std::vector<v1::Session>> List() const;
  absl::StatusOr<v1::Session> Update(const v1::UpdateSessionRequest& request) const;
  absl::Status Delete(const std::string& id, const std::string& uid = "") const;

  // Shows each entry to `visit`, once, until the history ends or `visit` returns false.
  absl::Status History(v1::ReadHistoryRequest request,
                       const std::function<bool(const v1::Progress&)>& visit) const;

  // Shows each evaluation that the session has kept to `visit`, whole and once, until there are no
  // more or `visit` returns false.
  absl::Status Evaluations(v1::ReadEvaluationsRequest request,
                           const std::function<bool(const v1::Evaluation&)>& visit) const;

  // A worker's three calls, which job.proto describes. A claim with no lease_id is given one.
  absl::StatusOr<v1::ClaimJobsResponse> ClaimJobs(v1::ClaimJobsRequest request) const;
  absl::StatusOr<v1::RenewLeaseResponse> RenewLease(const v1::RenewLeaseRequest& request) const;
  absl::StatusOr<v1::ReportJobsResponse> ReportJobs(v1::ReportJobsRequest request) const;

  absl::StatusOr<v1::Session> Fork(v1::ForkSessionRequest request) const;
  absl::StatusOr<std::string> Export(const std::string& id, const std::string& uid = "") const;
  absl::StatusOr<v1::Session> Import(const std::string& id, std::string_view data) const;

  absl::StatusOr<v1::DiagnoseSessionResponse> Diagnose(const std::string& id,
                                                       const std::string& uid = "") const;
  absl::StatusOr<v1::AnalyzeMomentumResponse> AnalyzeMomentum(
      const v1::AnalyzeMomentumRequest& request) const;

  absl::StatusOr<v1::GetServerInfoResponse> ServerInfo() const;
  // Gives OK if the server says that it is serving. The call needs no token.
  absl::Status CheckHealth() const;

 private:
  // If `start` is empty, the session starts at zero.
  absl::StatusOr<v1::Session> CreateFromBytes(const v1::SessionSpec& spec, Eigen::Index dimension,
                                              std::string_view start, v1::DataType type,
                                              const CreateOptions& options) const;

  template <class Scalar>
  absl::StatusOr<BasicSession<Scalar>> Attach(
      const absl::StatusOr<v1::Session>& description) const {
    if (!description.ok()) return description.status();
    BasicSession<Scalar> session(connection_, *description);
    if (absl::Status status = session.Refresh(); !status.ok()) return status;
    return session;
  }

  std::shared_ptr<internal::Connection> connection_;
};

}  // namespace gradus
