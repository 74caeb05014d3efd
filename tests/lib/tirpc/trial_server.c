/* trial_server URL|stock [fragile]: prints its port once it serves. `stock` is libtirpc's own TCP.
 */

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "rpcrdma/tirpc.h"
#include "trial.h"

void trial_program_3(struct svc_req* request, SVCXPRT* handle);

static int is_fragile;
static char nothing;
static SVCXPRT* ignored;
static SVCXPRT* transport;
static sigset_t release;

/* NOLINTBEGIN(misc-unused-parameters): rpcgen fixes the signatures, and C names each parameter. */
trial_bytes* trial_echo_3_svc(trial_bytes* bytes, struct svc_req* request) { return bytes; }

trial_bytes* trial_zeros_3_svc(u_int* size, struct svc_req* request) {
  static trial_bytes zeros;
  free(zeros.trial_bytes_val);
  zeros = (trial_bytes){*size, calloc(1, *size)};
  return &zeros;
}

trial_caller* trial_who_3_svc(void* none, struct svc_req* request) {
  static char address[INET_ADDRSTRLEN];
  static trial_caller caller;
  const struct sockaddr_in* peer = svc_getrpccaller(request->rq_xprt)->buf;
  inet_ntop(AF_INET, &peer->sin_addr, address, sizeof address);
  caller = (trial_caller){.flavor = request->rq_cred.oa_flavor, .machine = "", .address = address};
  if (caller.flavor == AUTH_SYS) {
    const struct authunix_parms* claimed = request->rq_clntcred;
    caller.machine = claimed->aup_machname;
    caller.uid = claimed->aup_uid;
    caller.gid = claimed->aup_gid;
    caller.groups.groups_len = claimed->aup_len;
    caller.groups.groups_val = claimed->aup_gids;
  }
  return &caller;
}

u_int* trial_count_3_svc(void* none, struct svc_req* request) {
  static u_int count;
  ++count;
  return &count;
}

void* trial_refuse_3_svc(void* none, struct svc_req* request) {
  svcerr_weakauth(request->rq_xprt);
  return NULL;
}

void* trial_ignore_3_svc(void* none, struct svc_req* request) {
  ignored = request->rq_xprt;
  return NULL;
}

bool_t* trial_answer_ignored_3_svc(void* none, struct svc_req* request) {
  static bool_t was_taken;
  bool_t for_the_other_caller = TRUE;
  was_taken = svc_sendreply(ignored, (xdrproc_t)xdr_bool, &for_the_other_caller);
  return &was_taken;
}

void* trial_dismiss_3_svc(void* none, struct svc_req* request) {
  svc_destroy(ignored);
  svc_destroy(request->rq_xprt);
  return &nothing;
}

void* trial_freeze_3_svc(void* none, struct svc_req* request) {
  if (is_fragile) {
    raise(SIGSTOP);
  }
  return &nothing;
}

trial_bytes* trial_hold_3_svc(trial_bytes* bytes, struct svc_req* request) {
  int taken = 0;
  svc_sendreply(request->rq_xprt, (xdrproc_t)xdr_trial_bytes, bytes);
  sigwait(&release, &taken);
  return NULL;
}

void* trial_quit_3_svc(void* none, struct svc_req* request) {
  if (!is_fragile) { /* The other order in which a program may end. */
    svc_destroy(transport);
    transport = NULL;
  }
  svc_exit();
  return &nothing;
}
/* NOLINTEND(misc-unused-parameters) */

static SVCXPRT* create_stock_transport(void) {
  const struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (const struct sockaddr*)&loopback, sizeof loopback) != 0 ||
      listen(listener, 8) != 0) {
    return NULL;
  }
  return svc_vc_create(listener, 0, 0);
}

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigemptyset(&release);
  sigaddset(&release, SIGUSR1);
  sigprocmask(SIG_BLOCK, &release, NULL);
  is_fragile = argc > 2 && strcmp(argv[2], "fragile") == 0;
  transport =
      strcmp(argv[1], "stock") == 0 ? create_stock_transport() : rpcrdma_svc_create(argv[1]);
  if (transport == NULL ||
      !svc_reg(transport, TRIAL_PROGRAM, TRIAL_VERSION, trial_program_3, NULL)) {
    fprintf(stderr, "cannot serve: %s\n", rpcrdma_last_error());
    return 1;
  }
  printf("%d\n", ntohs(((const struct sockaddr_in*)transport->xp_ltaddr.buf)->sin_port));
  fflush(stdout);
  svc_run();
  if (transport != NULL) {
    svc_destroy(transport);
  }
  return 0;
}
