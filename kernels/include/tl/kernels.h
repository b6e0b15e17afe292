// The shipped operators; see docs/kernels.md. Each has a function that builds its program for a
// configuration, and one of the same name that takes tensors, picks the configuration and launches it.
#pragma once

#include "tl/kernels/append.h"
#include "tl/kernels/attention.h"
#include "tl/kernels/attention_backward.h"
#include "tl/kernels/decode.h"
#include "tl/kernels/gemm.h"
#include "tl/kernels/linear_attention.h"
#include "tl/kernels/merge.h"
#include "tl/kernels/norm.h"
#include "tl/kernels/retention.h"
#include "tl/kernels/retention_backward.h"
#include "tl/kernels/rwkv.h"
