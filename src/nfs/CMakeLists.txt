# Byte ranges, locks and POSIX ACLs. They do not use the wire types, so the layers that know no NFS
# version may link them.
rpcrdma_add_layer(nfs_common DIRECTORIES common)

# The wire types of NFS and MOUNT, shared by the server and the client.
rpcrdma_add_layer(nfs DIRECTORIES xdr v3 v4 USES rpcrdma rpcrdma_nfs_common)
