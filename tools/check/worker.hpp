#pragma once

// The process that has one side's node and memory for one way.

#include "check/host.hpp"

namespace farpoint::tools::check {

/// Answers each request on `parent` until it closes. A request is a JSON object whose key `do`
/// names the action.
void run_worker(const NodeOptions& options, const Channel& parent);

/// Makes the answer that reports a failure.
Json failure_answer(const Error& error);
/// Returns the failure that an answer reports, if any.
std::optional<Error> failure_in(const Json& answer);
/// Writes a message as text. A byte that is not UTF-8, as in an error, is replaced.
std::string message_text(const Json& message);

}  // namespace farpoint::tools::check
