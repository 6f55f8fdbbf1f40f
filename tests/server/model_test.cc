// Several clients make random calls, while the server crashes, its store fails and its allocations
// fail. After each call, the server must agree with a model that is a few lines of arithmetic.
// tests/e2e/test_postgres.py runs this again with GRADUS_TEST_POSTGRES set, on two replicas.
//
// To add a call, write a function that gives its ModelCall, and list it in NextCall.

#include <random>
#include <set>

#include "gradus/core/format/snapshot.h"
#include "gradus/server/session/batch.h"
#include "gradus/server/store/postgres/database.h"
#include "gradus/tests/server/faulty_disk.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

// ---- The model: gradient descent on whole numbers, which is exact.

// A session with jobs takes differences of length 1, of the function 2 Σ (i mod 3) xᵢ in three
// parameters. So each step has a job for the value and one for each parameter.
constexpr uint32_t kJobs = 4;
constexpr double kSlopeOfJobs = 2;

// What a rewind brings back.
struct Moment {
  std::vector<double> point;
  double rate = 1;
  std::optional<uint64_t> max_steps;
  std::optional<uint64_t> requested_max_steps;
  bool stopped = false;
};

struct ModelSession : Moment {
  std::string uid;  // It is empty until the server has shown it.
  bool ephemeral = false;
  bool has_rounds = false;
  bool has_jobs = false;
  bool keeps_past = false;
  std::vector<Moment> moments;  // Each is from just before the first answer to a step.
  std::set<uint32_t> reported;
  std::map<uint32_t, std::string> leases;
  // Each step's gradient is one number, by worker. The last entry is the round that is open.
  std::vector<std::map<uint32_t, double>> gradients{{}};

  uint64_t steps() const { return gradients.size() - 1; }

  void SetMaxSteps(std::optional<uint64_t> limit) {
    max_steps = limit;
    stopped = stopped && limit && steps() >= *limit;
  }

  StatusCode Step(uint64_t step, uint32_t worker, double gradient) {
    if (has_jobs) return StatusCode::kInvalidArgument;
    if (step > gradients.size()) return StatusCode::kAborted;
    std::map<uint32_t, double>& round = gradients[step - 1];
    if (step <= steps())
      return steps() - step < 64 && round.at(worker) == gradient ? StatusCode::kOk
                                                                 : StatusCode::kAborted;
    if (stopped) return StatusCode::kFailedPrecondition;
    round.emplace(worker, gradient);
    if (has_rounds && round.size() < 2) return StatusCode::kOk;
    moments.push_back(*this);
    Move(has_rounds ? (round[0] + round[1]) / 2 : gradient);
    return StatusCode::kOk;
  }

  std::vector<uint32_t> FreeJobs() const {
    std::vector<uint32_t> free;
    for (uint32_t job = 0; job < kJobs && has_jobs && !stopped; ++job) {
      if (!reported.contains(job) && !leases.contains(job)) free.push_back(job);
    }
    return free;
  }

  StatusCode Report(uint64_t step, uint32_t job) {
    if (step <= steps()) return StatusCode::kOk;
    if (step > steps() + 1 || job >= kJobs || stopped) return StatusCode::kInvalidArgument;
    if (reported.empty()) moments.push_back(*this);
    reported.insert(job);
    if (reported.size() < kJobs) return StatusCode::kOk;
    reported.clear();
    leases.clear();
    Move(kSlopeOfJobs);
    return StatusCode::kOk;
  }

  StatusCode GoBack(uint64_t step) {
    if (step > steps()) return StatusCode::kInvalidArgument;
    if (step < steps() && !keeps_past) return StatusCode::kOutOfRange;
    if (keeps_past && step < moments.size()) static_cast<Moment&>(*this) = moments[step];
    moments.resize(step);
    gradients.resize(step + 1);
    gradients.back().clear();
    reported.clear();
    leases.clear();
    uid.clear();
    return StatusCode::kOk;
  }

  void Move(double mean) {
    for (size_t i = 0; i < point.size(); ++i) point[i] -= rate * mean * static_cast<double>(i % 3);
    gradients.emplace_back();
    stopped = max_steps && steps() >= *max_steps;
  }
};

using Model = std::map<std::string, ModelSession>;

// A handle, which goes stale when other clients step, delete or replace its session.
struct ModelHandle {
  std::string id;
  std::string uid;
  uint64_t step = 1;
  size_t dimension = 3;
  bool has_rounds = false;
  bool has_jobs = false;
};

struct ModelCall {
  std::string description;
  std::function<absl::Status(Service&)> make;
  // It changes the model as the call should change the server, and gives the code to expect.
  std::function<StatusCode(Model&)> predict;
  // A repeat may get this code too, if the first attempt took effect.
  StatusCode if_repeated = StatusCode::kOk;
};

// A database whose calls fail on demand. A write may fail after it has been committed.
class FaultyDatabase final : public store::Database {
 public:
  FaultyDatabase(std::unique_ptr<Database> real, std::atomic<int>& calls_before_failure)
      : real_(std::move(real)), calls_before_failure_(calls_before_failure) {}

  void WriteEach(IndexedJob job, std::span<absl::Status> results) override {
    const bool fails_before = Fails();
    if (!fails_before) real_->WriteEach(job, results);
    if (fails_before || Fails()) std::ranges::fill(results, Failure());
  }
  absl::Status Read(Job job) override { return Fails() ? Failure() : real_->Read(job); }
  bool shared() const override { return true; }

 private:
  bool Fails() { return calls_before_failure_-- == 0; }
  static absl::Status Failure() { return core::Error(store::kStoreFailed, "the database failed"); }

  const std::unique_ptr<Database> real_;
  std::atomic<int>& calls_before_failure_;
};

class Simulation {
 public:
  explicit Simulation(uint64_t seed) : random_(seed) {
    if (postgres_ != nullptr) {
      Must(Must(store::Postgres::Connect(postgres_))
               ->RunScript("DROP SCHEMA IF EXISTS gradus CASCADE"));
      Must(store::OpenPostgres(postgres_));
    }
    for (auto& server : servers_) server = Start();
  }

  void PlayOneCall() {
    ModelHandle& handle = handles_[Below(handles_.size())];
    if (handle.id.empty() || Below(3) == 0) handle = Open(AnyId());
    const ModelCall call = NextCall(handle);
    SCOPED_TRACE(call.description);
    Model after = model_;
    const StatusCode expected = call.predict(after);

    std::optional<absl::Status> status =
        Below(3) == 0 ? MakeWithAFault(call) : call.make(AnyServer());
    const bool was_unanswered = !status;
    if (was_unanswered) {
      // A crash would take the ephemeral sessions, and the repeat could then have another outcome.
      const auto is_ephemeral = [](const auto& entry) { return entry.second.ephemeral; };
      if (Below(2) == 0 && std::ranges::none_of(model_, is_ephemeral) &&
          std::ranges::none_of(after, is_ephemeral))
        Crash();
      for (const std::string& id : kIds) ASSERT_TRUE(Agrees(model_, id) || Agrees(after, id)) << id;
      status = call.make(AnyServer());
    }
    if (!was_unanswered || call.if_repeated == StatusCode::kOk ||
        status->code() != call.if_repeated)
      ASSERT_EQ(status->code(), expected) << *status;
    model_ = std::move(after);

    if (Below(15) == 0) Crash();
    if (Below(5) == 0) AnyServer().Find(AnyId())->UnloadIfIdle();
    if (Below(20) == 0) Must(AnyServer().table.Tidy());
    CheckAll();
  }

  int faults = 0;
  int crashes = 0;

 private:
  static inline const std::array<std::string, 4> kIds{"a", "b", "c", "d"};

  size_t Below(size_t limit) { return random_() % limit; }
  const std::string& AnyId() { return kIds[Below(kIds.size())]; }
  Service& AnyServer() { return *servers_[Below(servers_.size())]; }
  std::string NewRequestId() { return std::to_string(random_()); }
  std::optional<uint64_t> AnyLimit() {
    return Below(2) == 0 ? std::optional(1 + Below(12)) : std::nullopt;
  }

  // ---- Faults.

  std::unique_ptr<Service> Start() {
    if (postgres_ == nullptr) return std::make_unique<Service>(folder_, Limits(), disk_);
    auto database =
        std::make_unique<FaultyDatabase>(store::MakePool(postgres_), calls_before_failure_);
    auto pieces = store::MakePieceTable(*database);
    return std::make_unique<Service>(
        std::make_unique<store::Store>(std::move(database), std::move(pieces)));
  }

  // On SQLite it is either a kill or a power cut.
  void Crash() {
    ++crashes;
    std::unique_ptr<Service>& server = servers_[Below(servers_.size())];
    disk_.PowerOff();
    server.reset();
    Below(2) == 0 ? disk_.Mend() : disk_.PowerOn(/*names_survive=*/Below(2) == 0);
    server = Start();
    std::erase_if(model_, [](const auto& entry) { return entry.second.ephemeral; });
  }

  // Gives nothing if the fault kept the call from being answered.
  std::optional<absl::Status> MakeWithAFault(const ModelCall& call) {
    Service& server = AnyServer();
    if (Below(2) == 0) {
      testing::allocations_before_failure = static_cast<int64_t>(Below(size_t{4} << Below(8)));
    } else {
      calls_before_failure_ = static_cast<int>(Below(4));
      disk_.FailFrom(static_cast<int>(Below(size_t{2} << Below(5))), Below(2) == 0 ? 1 : INT_MAX);
    }
    std::optional<absl::Status> status;
    try {
      status = call.make(server);
    } catch (const std::bad_alloc&) {
      server.table.WaitForSnapshots();
    }
    testing::allocations_before_failure = calls_before_failure_ = -1;
    disk_.Mend();
    // A create that finds the disk full is refused, and may be sent again like any other.
    if (status && (absl::IsUnavailable(*status) || absl::IsResourceExhausted(*status)))
      status.reset();
    faults += status ? 0 : 1;
    return status;
  }

  // ---- Comparing.

  bool Agrees(const Model& model, const std::string& id) {
    const absl::StatusOr<SessionState> state = AnyServer().Read(id);
    const auto found = model.find(id);
    EXPECT_TRUE(state.ok() || absl::IsNotFound(state.status())) << state.status();
    if (!state.ok() || found == model.end()) return !state.ok() && found == model.end();
    const ModelSession& expected = found->second;
    const core::Run& run = state->run();
    return (expected.uid.empty() || expected.uid == state->uid()) &&
           run.Solution() == V(expected.point) && run.progress().steps == expected.steps() &&
           run.progress().running() != expected.stopped &&
           run.spec().hyperparameters["learning_rate"] == expected.rate &&
           run.spec().stop.max_steps == expected.max_steps &&
           state->history().After(0).size() == expected.steps() &&
           (!expected.has_jobs || FreeJobs(*state) == expected.FreeJobs());
  }

  static std::vector<uint32_t> FreeJobs(const SessionState& state) {
    std::vector<uint32_t> free;
    if (!state.run().progress().running()) return free;
    for (const core::Request& job : state.leases().Free(state.run().Ask().requests, Now()))
      free.push_back(job.id);
    return free;
  }

  void CheckRecord(const std::string& id, const ModelSession& expected) {
    Service& server = AnyServer();
    const Timeline timeline = Must(server.Await(server.Find(id)->ReadTimeline("")));
    EvaluationReader reader(timeline, 0);
    size_t count = 0;
    const size_t each = expected.has_jobs ? kJobs : 1;
    for (; const std::optional<KeptEvaluation> kept = Must(reader.Next()); ++count) {
      ASSERT_EQ(kept->step, 1 + count / each);
      ASSERT_EQ(kept->request.point, V(expected.moments.at(kept->step - 1).point));
    }
    ASSERT_EQ(count, expected.keeps_past ? each * expected.steps() + expected.reported.size() : 0);
  }

  void CheckAll() {
    for (const std::string& id : kIds) ASSERT_TRUE(Agrees(model_, id)) << id;
    const std::vector<v1::Session> listed = AnyServer().List();
    ASSERT_EQ(listed.size(), model_.size());
    ASSERT_EQ(Must(AnyServer().table.Count()), model_.size());
    for (const v1::Session& session : listed) {
      ASSERT_EQ(session.progress().steps(), model_.at(session.id()).steps());
      model_.at(session.id()).uid = session.uid();
      if (Below(4) == 0) CheckRecord(session.id(), model_.at(session.id()));
    }
  }

  // ---- The calls.

  ModelHandle Open(const std::string& id) const {
    const auto found = model_.find(id);
    if (found == model_.end()) return {id, "none"};
    const ModelSession& session = found->second;
    return {id,
            session.uid,
            session.steps() + 1,
            session.point.size(),
            session.has_rounds,
            session.has_jobs};
  }

  // Gives a prediction that applies `predict` to the handle's session, if that is still there.
  static auto OnSession(const ModelHandle& handle, const auto& predict) {
    return [=](Model& model) {
      const auto found = model.find(handle.id);
      if (found == model.end()) return StatusCode::kNotFound;
      return found->second.uid == handle.uid ? predict(model, found->second)
                                             : StatusCode::kFailedPrecondition;
    };
  }

  // A copy has no part in the round that is open, and no leases.
  static StatusCode AddCopy(Model& model, const std::string& id, ModelSession copy) {
    copy.uid.clear();
    copy.gradients.back().clear();
    copy.leases.clear();
    return model.emplace(id, std::move(copy)).second ? StatusCode::kOk : StatusCode::kAlreadyExists;
  }

  ModelCall NextCall(ModelHandle& handle) {
    switch (Below(20)) {
      case 0:
      case 1:
        return CreateOrResume(handle.id);
      case 2:
        return Update(handle);
      case 3:
        return Delete(handle);
      case 4:
        return Fork(handle);
      case 5:
        return ExportAndImport(handle);
      case 6:
      case 7:
        return BatchOfSteps();
      case 8:
        return Rewind(handle);
      default:
        if (handle.has_jobs && Below(10) > 0)
          return Below(3) == 0 ? ClaimOrRelease(handle) : Report(handle);
        return model_.contains(handle.id) || Below(4) == 0 ? Step(handle)
                                                           : CreateOrResume(handle.id);
    }
  }

  ModelCall CreateOrResume(const std::string& id) {
    // The larger size keeps its records in segments or pieces.
    ModelSession made;
    made.has_jobs = Below(3) == 0;
    made.point.resize(!made.has_jobs && Below(3) == 0 ? 8200 : 3);
    made.requested_max_steps = made.max_steps = AnyLimit();
    made.ephemeral = postgres_ == nullptr && Below(5) == 0;
    made.has_rounds = !made.has_jobs && Below(3) == 0;
    made.keeps_past = Below(4) > 0;
    Creation creation{.name = {.id = id, .request_id = NewRequestId()},
                      .settings = {{.method = "gradient_descent",
                                    .hyperparameters = {{"learning_rate", 1}},
                                    .stop = {.max_steps = made.max_steps}},
                                   {.ephemeral = made.ephemeral}},
                      .dimension = made.point.size(),
                      .resume = Below(2) == 0};
    if (made.has_rounds) creation.settings.policy.workers = Workers{.count = 2};
    if (made.keeps_past) creation.settings.policy.keep_bytes = uint64_t{1} << 30;
    if (made.has_jobs) {
      creation.settings.spec.differences = true;
      creation.settings.spec.difference_steps.absolute_step = {1};
    }
    return {"create " + id,
            [=](Service& server) {
              return server.Await(session::Create(server.table, creation)).status();
            },
            [=](Model& model) {
              const auto& [entry, is_new] = model.emplace(id, made);
              ModelSession& existing = entry->second;
              if (is_new) return StatusCode::kOk;
              if (!creation.resume || existing.point.size() != made.point.size() ||
                  existing.ephemeral != made.ephemeral || existing.has_rounds != made.has_rounds ||
                  existing.has_jobs != made.has_jobs || existing.keeps_past != made.keeps_past) {
                return StatusCode::kAlreadyExists;
              }
              if (std::exchange(existing.requested_max_steps, made.max_steps) != made.max_steps)
                existing.SetMaxSteps(made.max_steps);
              return StatusCode::kOk;
            }};
  }

  // Mostly the handle's next step. Otherwise it is an earlier one, or one that has not been asked
  // for.
  std::pair<Contribution, std::function<StatusCode(Model&)>> NextStep(ModelHandle& handle) {
    const uint64_t step = Below(6) > 0 ? handle.step : 1 + Below(handle.step + 1);
    const auto worker = static_cast<uint32_t>(handle.has_rounds ? Below(2) : 0);
    const auto gradient = static_cast<double>(2 * Below(3));
    std::vector<double> values(handle.dimension);
    for (size_t i = 0; i < values.size(); ++i) values[i] = gradient * static_cast<double>(i % 3);
    Contribution contribution{.step = step, .evaluation = {V(values)}, .waits_for_round = false};
    if (handle.has_rounds) contribution.worker = worker;
    const auto predict = OnSession(handle, [=](Model& /*model*/, ModelSession& session) {
      return session.Step(step, worker, gradient);
    });
    if (!handle.has_rounds) ++handle.step;
    return {contribution, predict};
  }

  ModelCall Step(ModelHandle& handle) {
    const auto [contribution, predict] = NextStep(handle);
    return {fmt::format("step {} of {}", contribution.step, handle.id),
            [handle, contribution = contribution](Service& server) {
              return server.Await(server.Find(handle.id)->Step(handle.uid, contribution)).status();
            },
            predict,
            // A worker's first contribution stands, and the step is then not one with its second.
            handle.has_rounds ? StatusCode::kAborted : StatusCode::kOk};
  }

  // It succeeds as a whole, and the comparison afterwards shows which steps were applied.
  ModelCall BatchOfSteps() {
    std::vector<std::pair<ModelHandle, Contribution>> steps;
    std::vector<std::function<StatusCode(Model&)>> predictions;
    for (const std::string& id : kIds) {
      ModelHandle handle = Open(id);
      // Two steps of an ephemeral session are not in one commit, so a fault could come between
      // them.
      const size_t most = model_.contains(id) && model_[id].ephemeral ? 1 : 2;
      for (size_t left = handle.has_rounds ? 0 : Below(most + 1); left > 0; --left) {
        const auto [contribution, predict] = NextStep(handle);
        steps.emplace_back(handle, contribution);
        predictions.push_back(predict);
        if (contribution.step + 1 != handle.step) break;
      }
    }
    return {"batch",
            [=](Service& server) {
              std::vector<SessionTable::Handle> held;
              std::vector<Batch::Item> items;
              held.reserve(steps.size());
              items.reserve(steps.size());
              for (const auto& [handle, contribution] : steps)
                items.push_back(
                    {&*held.emplace_back(server.Find(handle.id)), handle.uid, contribution});
              for (const auto& result : server.Await(Batch::Run(items))) {
                if (absl::IsUnavailable(result.status())) return result.status();
              }
              return absl::OkStatus();
            },
            [=](Model& model) {
              for (const auto& predict : predictions) predict(model);
              return StatusCode::kOk;
            }};
  }

  ModelCall Update(const ModelHandle& handle) {
    const auto rate = static_cast<double>(1 + Below(3));
    const std::optional<uint64_t> limit = AnyLimit();
    // It must leave a rule's point and step alone.
    const bool objective_changed = !handle.has_jobs && Below(2) == 0;
    const auto edit = [=](Settings settings) {
      settings.spec.hyperparameters.Set("learning_rate", rate);
      settings.spec.stop.max_steps = limit;
      return settings;
    };
    return {"update " + handle.id,
            [=](Service& server) {
              return server
                  .Await(server.Find(handle.id)->Update(handle.uid, {edit, objective_changed}))
                  .status();
            },
            OnSession(handle, [=](Model& /*model*/, ModelSession& session) {
              session.rate = rate;
              session.SetMaxSteps(limit);
              return StatusCode::kOk;
            })};
  }

  static ModelCall Delete(const ModelHandle& handle) {
    return {
        "delete " + handle.id,
        [=](Service& server) { return server.Await(server.Find(handle.id)->Delete(handle.uid)); },
        OnSession(handle,
                  [=](Model& model, ModelSession& /*session*/) {
                    model.erase(handle.id);
                    return StatusCode::kOk;
                  }),
        StatusCode::kNotFound};
  }

  // A report for a job that has one already has a wrong value, which must not count.
  ModelCall Report(ModelHandle& handle) {
    const uint64_t step = Below(6) > 0 ? handle.step : 1 + Below(handle.step + 1);
    const auto job = static_cast<uint32_t>(Below(kJobs + 1));
    double value = 1e6;
    if (const auto found = model_.find(handle.id);
        found != model_.end() && found->second.uid == handle.uid) {
      const ModelSession& session = found->second;
      const std::vector<double>& x = session.point;
      if (step > session.steps() && !session.reported.contains(job))
        value = kSlopeOfJobs * (x[1] + 2 * x[2] + (job > 0 ? job - 1 : 0));
      handle.step = session.steps() + 1;
    }
    const JobReport report{.step = step, .evaluation = {.value = value, .request = job}};
    return {fmt::format("report job {} of step {} of {}", job, step, handle.id),
            [=](Service& server) {
              return server.Await(server.Find(handle.id)->ReportJobs(handle.uid, {&report, 1}))
                  .status();
            },
            OnSession(handle, [=](Model& /*model*/, ModelSession& session) {
              return session.Report(step, job);
            })};
  }

  // There are only a few ids, so that some claims are repeats and some releases find a lease.
  ModelCall ClaimOrRelease(const ModelHandle& handle) {
    const Claim claim{.lease_id = std::to_string(Below(3)), .lease = std::chrono::hours(1)};
    const bool releases = Below(3) == 0;
    return {
        fmt::format("{} lease {} of {}", releases ? "release" : "claim", claim.lease_id, handle.id),
        [=](Service& server) {
          const SessionTable::Handle session = server.Find(handle.id);
          return releases
                     ? server.Await(session->RenewLease(handle.uid, claim.lease_id, {})).status()
                     : server.Await(session->ClaimJobs(handle.uid, claim)).status();
        },
        OnSession(handle, [=](Model& /*model*/, ModelSession& session) {
          const auto is_held = [&](const auto& lease) {
            return lease.second == claim.lease_id && !session.reported.contains(lease.first);
          };
          const std::vector<uint32_t> free = session.FreeJobs();
          if (releases) {
            std::erase_if(session.leases, is_held);
          } else if (!free.empty() && std::ranges::none_of(session.leases, is_held)) {
            session.leases[free.front()] = claim.lease_id;
          }
          return StatusCode::kOk;
        })};
  }

  ModelCall Rewind(const ModelHandle& handle) {
    const uint64_t step = Below(handle.step + 1);
    return {fmt::format("rewind {} to {}", handle.id, step),
            [=, request_id = NewRequestId()](Service& server) {
              return server.Await(server.Find(handle.id)->Rewind(handle.uid, step, request_id))
                  .status();
            },
            OnSession(handle, [=](Model& /*model*/, ModelSession& session) {
              return session.GoBack(step);
            })};
  }

  ModelCall Fork(const ModelHandle& handle) {
    const NewSession name{.id = AnyId(), .request_id = NewRequestId()};
    const auto at_step = Below(2) == 0 ? std::optional(Below(handle.step + 1)) : std::nullopt;
    return {fmt::format("fork {} to {} at {}", handle.id, name.id, at_step.value_or(999)),
            [=](Service& server) {
              const auto keep = [](const Settings& settings) { return settings; };
              GRADUS_ASSIGN_OR_RETURN(
                  const Timeline timeline,
                  server.Await(server.Find(handle.id)->ReadTimeline(handle.uid)));
              return server.Await(session::Fork(server.table, timeline, at_step, name, {keep}))
                  .status();
            },
            OnSession(handle, [=](Model& model, ModelSession copy) {
              const StatusCode code = at_step ? copy.GoBack(*at_step) : StatusCode::kOk;
              return code == StatusCode::kOk ? AddCopy(model, name.id, copy) : code;
            })};
  }

  static async::Task<absl::StatusOr<std::optional<store::NamedRecord>>> NextOf(PastReader& reader) {
    co_return reader.Next();
  }

  ModelCall ExportAndImport(const ModelHandle& handle) {
    const NewSession name{.id = AnyId(), .request_id = NewRequestId()};
    return {fmt::format("export {} and import it as {}", handle.id, name.id),
            [=](Service& server) {
              GRADUS_ASSIGN_OR_RETURN(
                  const Timeline timeline,
                  server.Await(server.Find(handle.id)->ReadTimeline(handle.uid)));
              const auto& [state, records] = timeline;
              std::optional<PastReader> reader;
              if (!state.past().empty()) reader.emplace(*records, state.past(), state.revision());
              format::Encoder encoder;
              state.Write(encoder);
              encoder.header().set_past_follows(reader.has_value());
              const core::ByteSource bytes =
                  core::FromString(testing::BytesOf(format::ToExport(encoder.Finish())));
              const auto next = [&] {
                return NextOf(*reader);
              };  // NOLINT(bugprone-unchecked-optional-access)
              return server.Await(Import(server.table, name, bytes, next)).status();
            },
            OnSession(handle, [=](Model& model, ModelSession& parent) {
              return AddCopy(model, name.id, parent);
            })};
  }

  std::mt19937_64 random_;
  const char* postgres_ = std::getenv("GRADUS_TEST_POSTGRES");
  TemporaryFolder folder_;
  testing::FaultyDisk disk_;
  std::atomic<int> calls_before_failure_ = -1;
  std::vector<std::unique_ptr<Service>> servers_{postgres_ != nullptr ? size_t{2} : size_t{1}};
  std::array<ModelHandle, 3> handles_;
  Model model_;
};

// `./dev soak` sets GRADUS_TEST_SEEDS, to try many more.
TEST(Model, AgreesWithTheServerThroughCrashesAndFaults) {
  const char* wanted = std::getenv("GRADUS_TEST_SEEDS");
  const int seeds = wanted != nullptr ? std::atoi(wanted) : 8;
  int faults = 0;
  int crashes = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    Simulation simulation(seed);
    for (int call = 0; call < 200; ++call) {
      SCOPED_TRACE(fmt::format("call {} of seed {}", call, seed));
      simulation.PlayOneCall();
      ASSERT_FALSE(HasFailure());
    }
    faults += simulation.faults;
    crashes += simulation.crashes;
  }
  EXPECT_GT(faults, 10 * seeds);
  EXPECT_GT(crashes, 10 * seeds);
}

}  // namespace
}  // namespace gradus::session
