/* The baseline of a launch: the driver's function, called from C in a loop. */
typedef int Launch(void *function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned shared, void *stream, void **parameters, void **extra);

int launch_many(Launch *launch, void *function, void **parameters, int count)
{
    int status = 0;
    while (count-- && !status)
        status = launch(function, 4, 1, 1, 256, 1, 1, 0, 0, parameters, 0);
    return status;
}
