/* A service that gives text back in capitals. */

typedef opaque shout_text<4194304>;

program SHOUT_PROGRAM {
  version SHOUT_VERSION {
    shout_text SHOUT(shout_text) = 1;
  } = 1;
} = 0x20000102;
