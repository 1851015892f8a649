#pragma once

// libgems.so is built with hidden visibility; this marks what it exports.
#define GEMS_API __attribute__((visibility("default")))
