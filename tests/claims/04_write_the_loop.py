# %% each Python number and each shape is traced again, and a tensor is not
before = timed_loop.experimental_get_tracing_count()
for count in (2, 3, tf.constant(1), tf.constant(4), 4):
    timed_loop(timed_batches, count)
assert timed_loop.experimental_get_tracing_count() == before + 1
assert score.experimental_get_tracing_count() == 2 and "f32[100,8,8,1]" in signature

# %% the program passes the audit, and goes on improving after it resumes
from tutorial_lib import quality

assert report.ok and [c.status for c in report.checks].count("not checked") == 1, report
assert whose == "The solution" and program.unfinished() == unfinished != []
judge = quality.ImageJudge(digits, data.labels("digits"))
assert judge.frechet(sets["step 2,020"]) < judge.frechet(sets["step 20"])

# %% things to try
import re

one, four, free = (
    float(re.search(r"critic_loss (\S+)", run_my_program(*settings).get_suptitle())[1])
    for settings in ((1, 1), (4, 1), (1, 0))
)
assert 0.5 < four / one < 2, (one, four)
assert free / one > 10, (one, free)
