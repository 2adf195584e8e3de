"""What every other package needs. This file imports nothing, so that each part loads by itself.

Settings and errors:

    settings        Gathers the settings, with the help of the other `settings_*` modules.
    errors          The public errors and warnings, and the helpers that word them.
    host            Identifies this Python and this copy of warmjit, for keys.
    private_folder  This user's folder under the temporary directory, for a read-only home.
    frozen          The files that a program frozen by PyInstaller carries.
    installing      Words the commands that install what is missing.

Reports:

    stats           Counts hits and compiles, and hands each lookup's event to its receivers.
    events, totals  The public records of one lookup, and of the counters.
    timeline        Charges a lookup's time to phases. `formatting` words the numbers.

Threads, forks and signals. Each of these builds on those before it:

    signals         Stands in for the program's signal handlers.
    forks           Makes a fork wait for other threads, and repairs the child.
    protection      Runs work that neither a fork nor a signal may cut short. Every lookup, load
                    and compile is such work, except while it waits.
    single_flight   Keeps two threads from doing the same protected work.
    imports         Imports numba and SciPy as protected work. `post_import` has its hooks.
    compile_limits  Raises the recursion limit and the collector's threshold during a compile.

`native` loads the C extension, whose source is in the repository's folder of that name.
"""
