/* shout_server URL: an ordinary rpcgen server, but for the line that creates its transport. */

#include <ctype.h>
#include <rpcrdma/tirpc.h>
#include <stdio.h>

#include "shout.h"

void shout_program_1(struct svc_req* request, SVCXPRT* transport);

shout_text* shout_1_svc(shout_text* text, struct svc_req* request) {
  (void)request;
  for (u_int index = 0; index < text->shout_text_len; ++index) {
    text->shout_text_val[index] = (char)toupper((unsigned char)text->shout_text_val[index]);
  }
  return text;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: shout_server URL\n", stderr);
    return 2;
  }
  SVCXPRT* transport = rpcrdma_svc_create(argv[1]); /* Was: svctcp_create(RPC_ANYSOCK, 0, 0) */
  if (transport == NULL ||
      !svc_reg(transport, SHOUT_PROGRAM, SHOUT_VERSION, shout_program_1, NULL)) {
    fprintf(stderr, "cannot serve: %s\n", rpcrdma_last_error());
    return 1;
  }
  puts("listening");
  fflush(stdout);
  svc_run();
  return 1;
}
