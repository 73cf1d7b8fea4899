/*
 * survey.c
 *		Counts a split's intervals, and compares them with the units of the local calendar.
 *
 * A unit is whatever a step of one such unit yields.  So a day that begins at 01:00 is a day, and
 * the two passes of a repeated hour are two hours.
 */
#include "postgres.h"

#include "split/calendar/survey.h"

static const struct
{
	const char *name;
	Interval step;
} units[] = {
	{"minute", {.time = USECS_PER_MINUTE}},
	{"hour", {.time = USECS_PER_HOUR}},
	{"day", {.day = 1}},
	{"month", {.month = 1}},
	{"year", {.month = MONTHS_PER_YEAR}},
};

#define UNITS ((int) lengthof(units))

/* How the intervals so far fit one unit. */
typedef struct Fit
{
	Cron cron;
	TimestampTz tick; /* the last one found */
	bool within;
	bool aligned;
} Fit;

/* The instants asked about never go back, so one tick answers for all of them up to it. */
static TimestampTz
unit_start_from(Fit *fit, Zone *zone, TimestampTz at)
{
	if (at > fit->tick)
		fit->tick = tick_from(&fit->cron, zone, at);
	return fit->tick;
}

static void
fit_interval(Fit *fit, Zone *zone, Span interval)
{
	fit->aligned = fit->aligned && unit_start_from(fit, zone, interval.start) == interval.start;
	fit->within = fit->within && unit_start_from(fit, zone, interval.start + 1) >= interval.end;
	fit->aligned = fit->aligned && unit_start_from(fit, zone, interval.end) == interval.end;
}

static void
name_units(Survey *survey, const Fit *fits)
{
	survey->within = "none";
	survey->aligned_to = "none";
	if (survey->runs == 0)
		return;
	for (int i = 0; i < UNITS; i++)
	{
		if (fits[UNITS - 1 - i].within)
			survey->within = units[UNITS - 1 - i].name;
		if (fits[i].aligned)
			survey->aligned_to = units[i].name;
	}
}

static void
count_run(Survey *survey, const Split *split, Span interval, int64 max_runs)
{
	if (survey->runs >= max_runs)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the range has more runs than backfill.max_runs (%lld) allows",
					   (long long) max_runs),
				errdetail("It is split by \"%s\".", split->description),
				errhint("Use longer intervals or a shorter range, or raise backfill.max_runs."));
	if (survey->runs++ == 0)
		survey->first = interval;
	span_set_append(&survey->ranges, interval);
}

/* Uses up the split. */
Survey
survey_split(Split *split, TimestampTz horizon, int64 max_runs)
{
	Survey survey = {0};
	Fit fits[UNITS];
	Span interval;

	for (int i = 0; i < UNITS; i++)
	{
		fits[i] = (Fit){.tick = DT_NOBEGIN, .within = true, .aligned = true};
		cron_from_step(&units[i].step, &fits[i].cron);
	}
	while (survey.left_out <= max_runs && split_next(split, &interval))
	{
		if (interval.start > horizon)
		{
			survey.left_out++;
			continue;
		}
		count_run(&survey, split, interval, max_runs);
		survey.widened = interval.start >= split->widened_at;
		for (int i = 0; i < UNITS; i++)
			fit_interval(&fits[i], split->zone, interval);
	}
	name_units(&survey, fits);
	return survey;
}
