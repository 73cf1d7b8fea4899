/*
 * watchdog.c
 *		Stopping users' SQL when its claim is revoked, its time is up or it must yield.
 *
 * A signal from the scheduler could arrive just after the run that it was meant for. So the worker
 * looks for itself, from a timer that never stops and costs a short run nothing.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "runner/watchdog.h"

#define PERIOD_MS 50

/* PL/pgSQL can catch a cancel. SQL that has caught this many is ended together with its worker. */
#define MAX_CANCELS 4

static volatile sig_atomic_t is_armed = false;
static volatile sig_atomic_t cause = INTERRUPTION_NONE;
static volatile sig_atomic_t cancels = 0;
static volatile TimestampTz deadline = 0;

static void
look(void)
{
	if (!is_armed || QueryCancelPending)
		return;
	if (cause == INTERRUPTION_NONE)
		cause = slot_interruption();
	if (cause == INTERRUPTION_NONE && deadline != 0 && GetCurrentTimestamp() >= deadline)
		cause = INTERRUPTION_TIMEOUT;
	if (cause == INTERRUPTION_NONE)
		return;

	if (++cancels > MAX_CANCELS)
		ProcDiePending = true;
	QueryCancelPending = true;
	InterruptPending = true;
}

void
watchdog_start(void)
{
	enable_timeout_every(RegisterTimeout(USER_TIMEOUT, look),
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PERIOD_MS), PERIOD_MS);
}

void
watchdog_arm(int64 timeout)
{
	deadline = timeout > 0 ? GetCurrentTimestamp() + timeout : 0;
	cause = INTERRUPTION_NONE;
	cancels = 0;
	is_armed = true;
}

Interruption
watchdog_disarm(void)
{
	is_armed = false;
	if (cause != INTERRUPTION_NONE)
		QueryCancelPending = false;
	return (Interruption) cause;
}
