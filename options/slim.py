"""Every event of any file, without some of its branches:

run-sequence options/slim.py -i nano.root --set 'streams.Slim.drop=[GenPart, Jet_btag*]'
"""

from algorithms.persistency import Files
from framework import Job
from sequences import Line, Stream

job = Job("slim", Files(), [Stream("Slim", [Line("All", None)], keep=["*"])])
