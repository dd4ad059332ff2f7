import farpoint as fp
import numpy as np

with fp.Node("decode") as node:
    kv = np.zeros(4, np.float32)  # Or a torch tensor, on the CPU or a GPU.
    segment = node.expose("kv", kv)  # Served with no further call.
    note = node.next_notification().wait()
    print(note.sender, "wrote", kv)
