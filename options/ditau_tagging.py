"""Select events with a tagged di-tau object, and write them in a compact stream and in a full one.

run-sequence options/ditau_tagging.py --set DiTauTagger.model=deepset --set Tagged.min_score=0.9
"""

from algorithms.ditau import DiTauEvents
from framework import Job
from sequences.ditau import tagged_streams

events = DiTauEvents(events=1100)
job = Job("tagging", events, tagged_streams(events, model="hybrid", min_score=0.5))
