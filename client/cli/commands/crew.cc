#include "gradus/client/cli/commands/crew.h"

#include <absl/random/random.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <mutex>
#include <thread>

#include "gradus/client/cli/commands/objective.h"
#include "gradus/client/cli/commands/process_group.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kGrace = ProcessGroup::kGrace;
// A scheduler that signals every process may reach a command this long before its worker.
constexpr Seconds kSignalLag{0.25};

std::atomic<int> ending_signal = 0;

google::protobuf::Duration ToDuration(Seconds length) {
  return google::protobuf::util::TimeUtil::MicrosecondsToDuration(
      std::chrono::duration_cast<std::chrono::microseconds>(length).count());
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Makes a folder that no other run has, with a copy of the template in it.
absl::StatusOr<std::string> MakeFolder(const CrewOptions& options, const v1::Job& job) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path parent =
      options.folder.empty() ? fs::temp_directory_path(error) : fs::absolute(options.folder, error);
  if (!options.template_folder.empty() &&
      *fs::relative(parent, options.template_folder, error).append(".").begin() != "..") {
    return core::Error(
        kCommandFailed,
        "{} is inside the template, which would copy itself; choose another --folder",
        core::Quote(parent.string()));
  }
  fs::create_directories(parent, error);
  std::string folder = parent / fmt::format("{}-{}-XXXXXX", job.step(), job.number());
  if (mkdtemp(folder.data()) == nullptr) error.assign(errno, std::generic_category());
  if (!error && !options.template_folder.empty()) {
    fs::copy(options.template_folder, folder,
             fs::copy_options::recursive | fs::copy_options::copy_symlinks, error);
  }
  if (!error) return folder;
  return core::Error(kCommandFailed, "cannot make a working folder in {}: {}",
                     core::Quote(parent.string()), error.message());
}

v1::JobReport ReportOf(const v1::Job& job, const TextEvaluation& evaluation) {
  v1::JobReport report;
  report.set_step(job.step());
  report.set_number(job.number());
  report.set_failed(evaluation.undefined);
  if (evaluation.value) report.set_value(*evaluation.value);
  if (evaluation.gradient.size() == 0) return report;
  v1::Vector& vector = job.want() == v1::WANT_RESIDUALS  ? *report.mutable_residuals()
                       : job.want() == v1::WANT_JACOBIAN ? *report.mutable_jacobian()
                                                         : *report.mutable_gradient();
  vector.mutable_values()->Assign(evaluation.gradient.begin(), evaluation.gradient.end());
  return report;
}

// The threads share it, because one that waits for a job cannot be woken, and is left behind.
class Crew {
 public:
  Crew(Context context, v1::Session session, CrewOptions options)
      : context_(std::move(context)),
        session_(std::move(session)),
        options_(std::move(options)),
        hands_(options_.jobs) {}

  void WorkAs(int index) {
    absl::Status status;
    for (bool more = true; more;) {
      absl::StatusOr<bool> done = DoOneJob(hands_[index]);
      if (ReasonOf(done.status()) == "OTHER_SESSION") done = CheckIsOnlyRewound(done.status());
      status = done.status();
      more = done.value_or(false);
    }
    const std::lock_guard lock(mutex_);
    if (!is_ending_) outcome_ = status;
    is_ending_ = true;
    changed_.notify_all();
  }

  void RenewLeases() {
    const Seconds lease(options_.lease_seconds);
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, lease / 3, [&] { return is_ending_ && !IsAnyoneBusy(); })) {
      const std::vector<Hand> hands = hands_;
      lock.unlock();
      for (size_t i = 0; i < hands.size(); ++i) {
        if (!hands[i].is_busy) continue;
        const absl::Status status = Renew(context_.client, hands[i], lease);
        if (ReasonOf(status) == "OTHER_SESSION" || absl::IsNotFound(status))
          Abandon(hands_[i], hands[i].lease_id);
      }
      lock.lock();
    }
  }

  // After an error, the commands that are running finish and report, since they have been paid for.
  absl::StatusOr<v1::Progress> Supervise() {
    constexpr std::chrono::milliseconds kLookForSignals{50};
    std::unique_lock lock(mutex_);
    const auto is_done = [&] { return is_ending_ && (outcome_.ok() || !IsAnyoneBusy()); };
    for (ProgressLine line;
         !changed_.wait_for(lock, kLookForSignals, is_done) && ending_signal == 0;) {
      if (progress_.steps() > 0) line.Show(session_.id(), progress_);
    }
    is_ending_ = true;
    for (const Hand& hand : hands_) {
      if (hand.group) hand.group->End();
    }
    // A session that has stopped needs no lease back.
    if (ending_signal != 0 || !outcome_.ok()) {
      const std::vector<Hand> hands = hands_;
      lock.unlock();
      GiveBack(hands);
      lock.lock();
    }
    changed_.wait_for(lock, kGrace + kSignalLag, [&] { return !IsAnyoneBusy(); });
    if (!outcome_.ok()) return outcome_;
    return progress_;
  }

 private:
  // What one worker is doing.
  struct Hand {
    std::string uid;
    std::string lease_id;
    std::shared_ptr<ProcessGroup> group;  // It is ended to cut the command short.
    bool is_busy = false;                 // It is running a command, or reporting.
  };

  // Gives whether there may be more to do.
  absl::StatusOr<bool> DoOneJob(Hand& hand) {
    v1::ClaimJobsRequest claim;
    claim.set_session_id(session_.id());
    claim.set_lease_id(fmt::format("{:016x}", absl::BitGen()()));
    claim.set_wait(true);
    *claim.mutable_lease() = ToDuration(Seconds(options_.lease_seconds));
    {
      const std::lock_guard lock(mutex_);
      if (is_ending_) return false;
      claim.set_session_uid(uid_);
      hand = {.uid = uid_, .lease_id = claim.lease_id(), .group = hand.group};
      if (!hand.group || hand.group->has_ended()) {
        GRADUS_ASSIGN_OR_RETURN(hand.group, ProcessGroup::Start());
      }
    }
    GRADUS_ASSIGN_OR_RETURN(const v1::ClaimJobsResponse claimed, context_.client.ClaimJobs(claim));
    std::unique_lock lock(mutex_);
    progress_ = claimed.progress();
    if (claimed.jobs().empty() || is_ending_) return false;
    hand.is_busy = true;
    lock.unlock();

    const v1::Job& job = claimed.jobs(0);
    const absl::Status status = RunAndReport(hand, job, claimed.session_uid());
    if (!status.ok())
      Renew(context_.client, {claim.session_uid(), claim.lease_id()}, Seconds(0)).IgnoreError();
    lock.lock();
    hand.is_busy = false;
    changed_.notify_all();
    if (status.ok()) return true;
    if (ReasonOf(status) == "OTHER_SESSION") return status;
    const absl::Status told =
        WithContext(fmt::format("job {} of step {}", job.number(), job.step()), status);
    return core::HasReason(status, kCommandFailed)
               ? core::MakeError(kCommandFailed, core::Message(told))
               : told;
  }

  absl::Status RunAndReport(const Hand& hand, const v1::Job& job, const std::string& uid) {
    JobPlace place{
        .number = job.number(), .group = hand.group->id(), .errors_fail = options_.errors_fail};
    if (!options_.folder.empty() || !options_.template_folder.empty()) {
      GRADUS_ASSIGN_OR_RETURN(place.folder, MakeFolder(options_, job));
    }
    const auto& point = job.point().values();
    const absl::StatusOr<TextEvaluation> evaluation =
        Evaluate(context_.after_dashes, Eigen::VectorXd::Map(point.data(), point.size()),
                 job.step(), job.want(), place);
    if (options_.errors_fail && evaluation.ok() && evaluation->undefined)
      std::this_thread::sleep_for(kSignalLag);
    // A command that catches the signal may print half of its results, and still exit with 0.
    const bool was_cut_short = WasCutShort(hand);
    absl::Status status;
    if (!was_cut_short && !evaluation.ok()) {
      return core::Error(kCommandFailed, "{}. The job has been given back{}",
                         core::Message(evaluation.status()),
                         place.folder.empty() ? "" : "; its folder is " + place.folder);
    }
    if (!was_cut_short) {
      v1::ReportJobsRequest request;
      request.set_session_id(session_.id());
      request.set_session_uid(uid);
      v1::JobReport& report = *request.add_reports() = ReportOf(job, *evaluation);
      report.set_note(options_.note.value_or(HostName()));
      status = context_.client.ReportJobs(request).status();
    }
    std::error_code ignored;
    // The folder of a report that was refused shows why.
    if (!place.folder.empty() && !options_.keeps_folders && !absl::IsInvalidArgument(status))
      std::filesystem::remove_all(place.folder, ignored);
    return status;
  }

  bool WasCutShort(const Hand& hand) {
    const std::lock_guard lock(mutex_);
    return ending_signal != 0 || hand.group->has_ended();
  }

  // A rewind changes the uid and keeps the time of creation.
  absl::StatusOr<bool> CheckIsOnlyRewound(const absl::Status& refusal) {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session now, context_.client.Get(session_.id()));
    if (now.create_time() != session_.create_time()) return refusal;
    const std::lock_guard lock(mutex_);
    uid_ = now.uid();
    return true;
  }

  // A lease that cannot be changed lapses, which costs at most a run.
  absl::Status Renew(const Client& client, const Hand& hand, Seconds length) const {
    v1::RenewLeaseRequest request;
    request.set_session_id(session_.id());
    request.set_session_uid(hand.uid);
    request.set_lease_id(hand.lease_id);
    *request.mutable_lease() = ToDuration(length);
    return client.RenewLease(request).status();
  }

  void Abandon(Hand& hand, const std::string& lease_id) {
    const std::lock_guard lock(mutex_);
    if (hand.lease_id == lease_id) hand.group->End();
  }

  void GiveBack(const std::vector<Hand>& hands) const {
    ClientOptions impatient = context_.options;
    impatient.connect_timeout = impatient.retry_timeout = kGrace / hands.size();
    const Client client(impatient);
    for (const Hand& hand : hands) {
      if (!hand.lease_id.empty()) Renew(client, hand, Seconds(0)).IgnoreError();
    }
  }

  // It needs the mutex.
  bool IsAnyoneBusy() const { return std::ranges::any_of(hands_, &Hand::is_busy); }

  const Context context_;
  const v1::Session session_;
  const CrewOptions options_;

  std::mutex mutex_;  // It guards the members below.
  std::condition_variable changed_;
  std::vector<Hand> hands_;
  std::string uid_ = session_.uid();
  v1::Progress progress_;
  bool is_ending_ = false;
  absl::Status outcome_;
};

}  // namespace

void CrewOptions::Declare(CLI::App& command) {
  CLI::App& own = *command.add_option_group("Jobs");
  group = &own;
  own.add_option("-j,--jobs", jobs, "How many commands to run at once")->check(CLI::Range(1, 1000));
  own.add_option("--lease", lease_seconds,
                 "Seconds after which the job of a worker that has died goes to another")
      ->capture_default_str()
      ->check(CLI::Range(0.1, 1e6));
  own.add_option("--folder", folder,
                 "Run each command in a new folder of its own, inside this one");
  own.add_option("--template", template_folder, "Copy this folder's files into each such folder")
      ->check(CLI::ExistingDirectory);
  own.add_flag("--keep-folders", keeps_folders, "Do not remove a folder once its job is reported");
  own.add_flag(
      "--errors-fail", errors_fail,
      "Take exit codes 1 to 124 for a failed job, and work on; without it, the worker stops");
  own.add_option("--note", note, "Text to keep with each report; default: the host's name");
}

absl::StatusOr<v1::Progress> WorkUntilStopped(const Context& context, const std::string& id,
                                              const CrewOptions& options) {
  GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(id));
  // The commands have process groups of their own, so a terminal's signals must be passed on.
  constexpr std::array kSignals{SIGTERM, SIGINT, SIGHUP};
  for (const int signal : kSignals) {
    if (std::signal(signal, [](int number) { ending_signal = number; }) == SIG_IGN)
      std::signal(signal, SIG_IGN);
  }
  const auto crew = std::make_shared<Crew>(context, session, options);
  for (int index = 0; index < options.jobs; ++index)
    std::thread(&Crew::WorkAs, crew, index).detach();
  std::thread(&Crew::RenewLeases, crew).detach();
  absl::StatusOr<v1::Progress> outcome = crew->Supervise();
  for (const int signal : kSignals) {
    if (std::signal(signal, SIG_DFL) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  if (ending_signal != 0) std::raise(ending_signal);
  return outcome;
}

}  // namespace gradus::cli
