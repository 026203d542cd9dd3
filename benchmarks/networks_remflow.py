"""Time remflow's eight statistics with one control, as: python networks_remflow.py MESSAGES N_EVENTS.

It runs in an environment of its own, which needs only ``pip install remflow``.
"""

import sys
import time

import pandas as pd
from remflow import remify, remstats

EFFECTS = "~ outdegreeSender() + indegreeReceiver() + inertia() + reciprocity() + otp() + itp() + osp() + isp()"

if __name__ == "__main__":
    events = pd.read_csv(sys.argv[1], sep=" ", nrows=int(sys.argv[2]))
    events = events.rename(columns={"src": "sender", "dst": "receiver"})[["time", "sender", "receiver"]]
    start = time.perf_counter()
    remstats(remify(events, ordinal=True, model="tie"), tie_effects=EFFECTS, sampling=True, samp_num=2, seed=0)
    print(time.perf_counter() - start)
