#pragma once

/// The thin layer: UCP with ownership and types, and no protocol of its own.
/// Context, Worker, Endpoint, Listener, Memory and RemoteKey are handles. Copies of a handle share
/// one object, which is destroyed with the last copy. An object keeps its parents alive, so handles
/// may be destroyed in any order. A default-constructed handle is empty, and using it gives
/// `errc::closed`. Set-up calls throw `farpoint::Error`. An operation reports errors through its
/// Request or Status.

#include "farpoint/ucp/context.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "farpoint/ucp/listener.hpp"
#include "farpoint/ucp/memory.hpp"
#include "farpoint/ucp/request.hpp"
#include "farpoint/ucp/types.hpp"
#include "farpoint/ucp/worker.hpp"
