#pragma once

/// Marks what the shared library exports.
#define FARPOINT_API __attribute__((visibility("default")))
