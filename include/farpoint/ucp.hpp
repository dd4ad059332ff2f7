#pragma once

/// The thin layer: UCP with ownership and types, and no protocol of its own.
///
/// Context, Worker, Endpoint, Listener, Memory and RemoteKey are handles. Copies share one object,
/// which ends with its last handle and keeps its parents alive, so every order of destruction is
/// safe. A default-constructed handle is empty, and using it gives `errc::closed`. Set-up throws
/// `farpoint::Error`; an operation reports through its Request or Status.

#include "farpoint/ucp/context.hpp"
#include "farpoint/ucp/endpoint.hpp"
#include "farpoint/ucp/listener.hpp"
#include "farpoint/ucp/memory.hpp"
#include "farpoint/ucp/request.hpp"
#include "farpoint/ucp/types.hpp"
#include "farpoint/ucp/worker.hpp"
