"""Takes the place of a training command: `stand_in.py FOLDER BEHAVIOUR[,BEHAVIOUR...] ... --process_id=I`.

It does the I-th behaviour, after writing how it was started to FOLDER/I.json.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

folder, behaviours, *arguments = sys.argv[1:]
index = int(next((word.partition("=")[2] for word in arguments if word.startswith("--process_id=")), 0))
behaviour = behaviours.split(",")[index]
signals = []
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: signals.append(number))

start = {"arguments": arguments, "pid": os.getpid(), "environment": {}}
for name in ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"):
    start["environment"][name] = os.environ.get(name)
Path(folder, f"{index}.part").write_text(json.dumps(start))
Path(folder, f"{index}.part").rename(Path(folder, f"{index}.json"))

if behaviour.isdigit():
    while len(list(Path(folder).glob("*.json"))) < len(behaviours.split(",")):
        time.sleep(0.01)
    sys.exit(int(behaviour))
while behaviour == "hang" or not signals:
    time.sleep(0.01)
time.sleep(0.3)  # A save, during which a second signal would be noticed.
Path(folder, f"{index}.saved").write_text(json.dumps(signals))
sys.exit(128 + signals[0])
