#pragma once

// The global address space: one heap that several processes share. docs/global.md states its memory
// model.

#include "farpoint/farpoint.hpp"
#include "farpoint/global/handle.hpp"
#include "farpoint/global/map.hpp"
#include "farpoint/global/ptr.hpp"
#include "farpoint/global/space.hpp"
