"""The wait for a GPU's memory to come back between two runs."""

import threading

from gpuaid.collect.recording.readings import Cards
from gpuaid.model.machine import Gpu
from gpuaid.model.run import Sample
from gpuaid.model.size import GIB

TOTAL = 140 * GIB


def test_the_last_gigabyte_of_a_large_card_is_waited_for():
    cards = Cards({})
    cards.close()

    def read(free):
        cards.latest = (0.0, [Gpu(0, total=TOTAL, free=free)])

    read(TOTAL - GIB)
    later = threading.Timer(0.1, read, [TOTAL])
    later.start()
    cards.settle([Sample(0.0, 0, TOTAL, TOTAL)])
    assert cards.gpus[0].free == TOTAL
    later.join()
