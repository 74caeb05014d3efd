/* The program that the libtirpc handles are tried with. */

typedef opaque trial_bytes<>;

struct trial_caller {
  unsigned flavor;
  string machine<255>;
  unsigned uid;
  unsigned gid;
  unsigned groups<16>;
  string address<64>;
};

program TRIAL_PROGRAM {
  version TRIAL_VERSION {
    trial_bytes TRIAL_ECHO(trial_bytes) = 1;
    trial_bytes TRIAL_ZEROS(unsigned) = 2;
    trial_caller TRIAL_WHO(void) = 3;
    unsigned TRIAL_COUNT(void) = 4;     /* How often this procedure has run. */
    void TRIAL_REFUSE(void) = 5;        /* AUTH_TOOWEAK */
    void TRIAL_IGNORE(void) = 6;        /* Sends no reply. */
    void TRIAL_FREEZE(void) = 7;        /* A server that was started as `fragile` stops in it. */
    void TRIAL_QUIT(void) = 8;
    bool TRIAL_ANSWER_IGNORED(void) = 9;  /* Whether a reply to the last TRIAL_IGNORE was taken. */
    void TRIAL_DISMISS(void) = 10;        /* Destroys its own handle, and TRIAL_IGNORE's. */
    trial_bytes TRIAL_HOLD(trial_bytes) = 11; /* Echoes, and returns only after SIGUSR1. */
  } = 3;
} = 0x20000005;
