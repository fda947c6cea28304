"""`torchrun`, on loopback. By itself its store would listen on every interface."""

import socket
import sys

from torch.distributed import TCPStore
from torch.distributed.run import main

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    # torchrun's store is a second tenant of this one.
    store = TCPStore(
        "127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
    )
    main(["--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
