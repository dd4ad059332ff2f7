#pragma once

// The Node API. The thin layer is <farpoint/ucp.hpp>.

#include "farpoint/base/error.hpp"
#include "farpoint/base/log.hpp"
#include "farpoint/base/version.hpp"
#include "farpoint/node/batch.hpp"
#include "farpoint/node/endpoint.hpp"
#include "farpoint/node/failover.hpp"
#include "farpoint/node/node.hpp"
#include "farpoint/node/queue.hpp"
#include "farpoint/node/segment.hpp"
#include "farpoint/transfer/limits.hpp"
#include "farpoint/transfer/request.hpp"
#include "farpoint/transfer/stats.hpp"
#include "farpoint/transfer/types.hpp"
