"""Di-tau objects from tt̄X and tt̄ events, for train-ditau and evaluate-ditau.

run-sequence options/ditau_sample.py -o sample                 # about 150,000 objects
run-sequence options/ditau_sample.py -n 1150000 -o sample      # the paper's 400,000
run-sequence options/ditau_sample.py -i signal.lhe.gz -i background.root -o sample
"""

from algorithms.ditau import DiTauEvents
from framework import Job
from sequences.ditau import sample_stream

events = DiTauEvents(events=440_000)
job = Job("ditau", events, [sample_stream(events)])
