#include "farpoint/base/version.hpp"

std::string_view farpoint::version() { return FARPOINT_VERSION; }
