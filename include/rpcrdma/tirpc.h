/* libtirpc handles that run over this library, for programs written with rpcgen. Link with
 * librpcrdma-tirpc. A URL is rdma://, softrdma:// or tcp://, then HOST[:PORT]; rpcbind is not
 * asked. A handle belongs to the process that made it, so make it after fork().
 * Programs built with this header run unchanged with later releases. */
#ifndef RPCRDMA_TIRPC_H
#define RPCRDMA_TIRPC_H

#include <rpc/rpc.h>

#include "rpcrdma/export.hpp"

#ifdef __cplusplus
extern "C" {
#endif

/* For clnt_control, with a pointer to a u_int: the largest encoded results of a call. RDMA
 * registers that much for each call. It starts at the most that is possible, which is a little over
 * 4 MiB. */
#define RPCRDMA_CLSET_MAX_REPLY 0x52440001U
#define RPCRDMA_CLGET_MAX_REPLY 0x52440002U

/* In place of clnt_create. It connects at once; on failure it returns NULL and sets rpc_createerr.
 * From then on a lost connection is reopened, and the call sent again, until the call's timeout.
 * Threads that share the handle take turns. Free it with clnt_destroy. */
RPCRDMA_EXPORT CLIENT* rpcrdma_clnt_create(const char* url, rpcprog_t program, rpcvers_t version);

/* In place of svctcp_create. The host must be numeric; with port 0, xp_port has the one chosen. On
 * failure it returns NULL and sets errno. Add programs with svc_reg, and a null netconfig.
 * Procedures run in svc_run as ever, and a thread of the handle's own moves the data whenever
 * svc_run does not. svc_destroy frees the handle, once replies that are on their way have left.
 * A procedure's rq_xprt is its connection's own, and ends with that. A call that its procedure
 * leaves unanswered gets SYSTEM_ERR, so it cannot be answered later. */
RPCRDMA_EXPORT SVCXPRT* rpcrdma_svc_create(const char* url);

/* The cause of this thread's last failure in any of these handles, in more words than clnt_perror
 * has. It is never NULL, and lasts until the thread's next failure. */
RPCRDMA_EXPORT const char* rpcrdma_last_error(void);

/* Where all handles send the connection log; NULL, as at first, means nowhere. `priority` is as for
 * syslog. Any thread may call `log`, one at a time. It must not block or use a handle. `message`
 * may hold any bytes that a peer chose. */
RPCRDMA_EXPORT void rpcrdma_set_log(void (*log)(int priority, const char* event,
                                                const char* message));

#ifdef __cplusplus
}
#endif

#endif
