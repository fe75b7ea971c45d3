#pragma once

#include <cqrt/cqrt_c.h>

#ifdef __cplusplus
extern "C" {
#endif

/// An echo server and its clients, written in C as a daemon would. The server's endpoints share an
/// SRQ, and answer from the buffer that each request came in. Each client posts receives of its
/// own, and makes `rounds` calls. Returns how many answers were right, and aborts on any failure.
unsigned run_echo_service(cqrt_runtime* runtime, cqrt_device* device, unsigned clients,
                          unsigned rounds);

#ifdef __cplusplus
}
#endif
