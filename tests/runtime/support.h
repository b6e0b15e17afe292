// What the runtime's tests share.
#pragma once

#include <gmock/gmock.h>
#include <tl/runtime.h>

// Expects a tl::Error whose message contains `text`.
#define EXPECT_ERROR(text, ...)                        \
  EXPECT_THAT([&] { static_cast<void>(__VA_ARGS__); }, \
              testing::ThrowsMessage<tl::Error>(testing::HasSubstr(text)))
