# The wire types of NFS and MOUNT, shared by the server and the client.
rpcrdma_add_layer(nfs DIRECTORIES xdr v3 v4 USES rpcrdma)
