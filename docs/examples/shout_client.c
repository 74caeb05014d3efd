/* shout_client URL <TEXT: an ordinary rpcgen client, but for the line that creates its handle. */

#include <rpcrdma/tirpc.h>
#include <stdio.h>

#include "shout.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: shout_client URL <TEXT\n", stderr);
    return 2;
  }
  /* Was: clnt_create(argv[1], SHOUT_PROGRAM, SHOUT_VERSION, "tcp") */
  CLIENT* client = rpcrdma_clnt_create(argv[1], SHOUT_PROGRAM, SHOUT_VERSION);
  if (client == NULL) {
    clnt_pcreateerror(argv[1]);
    return 1;
  }
  static char input[4 << 20];
  int failed = 0;
  do {
    shout_text text = {(u_int)fread(input, 1, sizeof input, stdin), input};
    shout_text* loud = shout_1(&text, client);
    if (loud == NULL) {
      clnt_perror(client, argv[1]);
      failed = 1;
    } else if (loud->shout_text_len > 0) {
      failed = fwrite(loud->shout_text_val, loud->shout_text_len, 1, stdout) != 1;
      clnt_freeres(client, (xdrproc_t)xdr_shout_text, loud);
    }
  } while (!failed && !feof(stdin) && !ferror(stdin));
  clnt_destroy(client);
  return failed || ferror(stdin) || fflush(stdout) != 0;
}
