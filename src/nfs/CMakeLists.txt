# The wire types of NFS and MOUNT, shared by the server and the client.
rpcrdma_add_layer(nfs SOURCES status.cpp v4/attributes.cpp USES rpcrdma)
