"""Mutation testing of the check: python benchmarks/mutation/run.py --count 300 --seed 0

Each mutant is on a line that one of a few small networks covers, and runs in a forked process:

    crash       emitting raises, or exceeds the time limit, so nothing would be written
    equivalent  the numbers agree to rounding, and the LaTeX apart from its presentation
    caught      an output differs, and `net.check()` fails
    raised      an output differs, and `net.check()` raises
    survived    an output differs, and `net.check()` passes

Read each survivor's differences: the LaTeX may be a different but true formula, such as a sum in
another order. It needs `fork`, so it doesn't run on Windows.
"""

import argparse
import gc
import json
import os
import random
import resource
import sys
import warnings
from collections import Counter, defaultdict
from functools import _lru_cache_wrapper
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from mutants import apply_mutant, list_loaded_functions, list_mutants
from outputs import CASES, EMITTERS, NOTATIONS, describe_difference

import chalknet

GROUPS = {
    "passes": ["passes/**/*.py"],
    "printers": ["typesetting/writers/*.py", "typesetting/printers/latex.py"],
    "generators": ["codegen/*.py", "runtime/execution/*.py", "export/workbook/formula_printer.py"],
}
OUTCOMES = ("crash", "equivalent", "caught", "raised", "survived")
TIMEOUT_SECONDS = 10
MAX_MEMORY_BYTES = 4 << 30


def list_caches():
    """Return the caches that may hold a result of mutated code. The layers below it call none."""
    caches = (item for item in gc.get_objects() if type(item) is _lru_cache_wrapper)
    lower_layers = ("chalknet.ir", "chalknet.parsing", "chalknet.model", "chalknet.importers")
    own_caches = (cache for cache in caches if cache.__module__.startswith("chalknet"))
    return [cache for cache in own_caches if not cache.__module__.startswith(lower_layers)]


def clear_caches():
    for cache in list_caches():
        cache.cache_clear()


def record_baselines(paths):
    """Return each (case, emitter)'s output, and by path and line, the pairs that cover it."""
    baselines = {}
    coverage = defaultdict(lambda: defaultdict(list))
    lines = set()

    def trace_line(frame, event, argument):
        lines.add((frame.f_code.co_filename, frame.f_lineno))
        return trace_line

    def trace_call(frame, event, argument):
        return trace_line if frame.f_code.co_filename in paths else None

    for case, create_network in CASES.items():
        for emitter in EMITTERS:
            clear_caches()
            lines.clear()
            sys.settrace(trace_call)
            baselines[case, emitter] = emitter(create_network(), NOTATIONS[case])
            sys.settrace(None)
            for path, line in lines:
                coverage[path][line].append((case, emitter))
        report = create_network().check(NOTATIONS[case])
        assert report, report
    clear_caches()
    return baselines, coverage


def judge_mutant(case, emitters, baselines):
    """Return the outcome and its details. The mutant is already applied."""
    try:
        net = CASES[case]()
        outputs = [(emitter, emitter(net, NOTATIONS[case])) for emitter in emitters]
    except Exception as error:
        return "crash", repr(error)
    differences = (describe_difference(e, output, baselines[case, e]) for e, output in outputs)
    if not (difference := next(filter(None, differences), None)):
        return "equivalent", ""
    try:
        report = net.check(NOTATIONS[case])
    except Exception as error:
        return "raised", repr(error)
    return ("survived", difference) if report else ("caught", report.verdict)


def run_mutant(mutant, case, emitters, baselines, functions):
    reader, writer = os.pipe()
    if not (process_id := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (TIMEOUT_SECONDS, TIMEOUT_SECONDS))
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
            apply_mutant(mutant, functions)
            os.write(writer, json.dumps(judge_mutant(case, emitters, baselines)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        result = pipe.read()
    os.waitpid(process_id, 0)
    return json.loads(result) if result else ("crash", "no result within the limits")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=300, help="the sample's size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--indices", nargs="+", type=int, help="run only these of the sample")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    root = Path(chalknet.__file__).parent
    group_by_path = {
        str(path): group
        for group in arguments.groups
        for pattern in GROUPS[group]
        for path in sorted(root.glob(pattern))
    }
    baselines, coverage = record_baselines(group_by_path)
    mutants = [mutant for path in group_by_path for mutant in list_mutants(path, coverage[path])]
    functions = list_loaded_functions()
    gc.freeze()  # Otherwise a collection in a child process would copy every page.
    print(f"{len(mutants)} mutants on covered lines", flush=True)

    generator = random.Random(arguments.seed)
    counts = defaultdict(Counter)
    for index, mutant in enumerate(generator.sample(mutants, len(mutants))[: arguments.count]):
        pairs = coverage[mutant.path][mutant.line]
        case = generator.choice(list(dict.fromkeys(case for case, _ in pairs)))
        if arguments.indices and index not in arguments.indices:
            continue
        emitters = [emitter for covered_case, emitter in pairs if covered_case == case]
        outcome, details = run_mutant(mutant, case, emitters, baselines, functions)
        group = group_by_path[mutant.path]
        counts[group][outcome] += 1
        print(f"{index} {outcome} ({group}, {case}) {mutant}"[:300], flush=True)
        if outcome in ("survived", "raised"):
            print(f"    {details}", flush=True)

    counts["all"] = sum(counts.values(), Counter())
    print("".join(f"{heading:>12}" for heading in ("", *OUTCOMES)))
    for group, count in counts.items():
        print("".join(f"{cell:>12}" for cell in (group, *(count[key] for key in OUTCOMES))))


if __name__ == "__main__":
    main()
