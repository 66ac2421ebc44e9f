"""The main job: semileptonic b decays through HLT2 and Sprucing, and the bytes that IMI saves."""

from algorithms.simulation import Simulation
from framework import Job
from sequences import Stream
from sequences.compact import compact_lines
from sequences.samples import SEMILEPTONIC
from sequences.saving import Saving
from sequences.stages import Sprucing, hlt2_lines
from sequences.standard_particles import Reconstruction

events = Simulation(SEMILEPTONIC, events=2000)
hlt2 = Job("hlt2", events, [Stream("Full", hlt2_lines(Reconstruction.of(events)))])

sprucing = Sprucing(hlt2["Full"])
pruned = [Stream("SL", sprucing.imi_lines(threshold=0.05)), Stream("SLCompact", compact_lines(sprucing))]
keep_all = Stream("SLKeepAll", sprucing.keep_all_lines())
job = Job("sprucing", sprucing.events, [*pruned, keep_all], studies=[Saving(pruned, baseline=keep_all)])
