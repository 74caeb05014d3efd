# The same examples by pkg-config, built in the current directory: make -f PATH/TO/Makefile
VPATH := $(dir $(MAKEFILE_LIST))

all: echo_client echo_server blob_store shout_client shout_server

%: %.cpp
	$(CXX) -std=c++20 $(CXXFLAGS) $< $(shell pkg-config --cflags --libs rpcrdma) -o $@

shout_client: shout_clnt.c
shout_server: shout_svc.c
shout_client shout_server: %: %.c shout_xdr.c shout.h
	$(CC) $(CFLAGS) -I. $(filter %.c,$^) $(shell pkg-config --cflags --libs rpcrdma-tirpc) -o $@

shout.h: part = -h
shout_xdr.c: part = -c
shout_clnt.c: part = -l
shout_svc.c: part = -m
shout.h shout_xdr.c shout_clnt.c shout_svc.c: shout.x
	(cd $(<D) && rpcgen $(part) shout.x) >$@

.PHONY: all
.DELETE_ON_ERROR:
