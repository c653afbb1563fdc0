/* A program's own profiler, linked against CUPTI as PyTorch's is. */

int cuptiSubscribe(void **subscription, void (*callback)(void), void *own);

static void ignore(void) {}

int subscribe(void)
{
    void *subscription;
    return cuptiSubscribe(&subscription, ignore, 0);
}
