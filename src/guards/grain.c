/*
 * grain.c
 *		How finely a value tells the time, and how that fits a backfill's intervals.
 */
#include "postgres.h"

#include "pgtime.h"
#include "utils/datetime.h"
#include "utils/formatting.h"

#include "guards/grain.h"

/* The most that a change of the clock adds to a day or takes from it. */
#define CLOCK_CHANGE (2 * USECS_PER_HOUR)

static const struct
{
	const char *name;
	int64 shortest;
	int64 longest;
	TimeUnit unit; /* the coarsest that begins wherever this does */
} grains[] = {
	[GRAIN_INSTANT] = {"microsecond", 1, 1, TIME_UNIT_NONE},
	[GRAIN_SECOND] = {"second", USECS_PER_SEC, USECS_PER_SEC, TIME_UNIT_NONE},
	[GRAIN_MINUTE] = {"minute", USECS_PER_MINUTE, USECS_PER_MINUTE, TIME_UNIT_MINUTE},
	[GRAIN_HOUR] = {"hour", USECS_PER_HOUR, USECS_PER_HOUR, TIME_UNIT_HOUR},
	[GRAIN_DAY] = {"day", USECS_PER_DAY, USECS_PER_DAY, TIME_UNIT_DAY},
	[GRAIN_WEEK] = {"week", 7 * USECS_PER_DAY, 7 * USECS_PER_DAY, TIME_UNIT_DAY},
	[GRAIN_MONTH] = {"month", 28 * USECS_PER_DAY, 31 * USECS_PER_DAY, TIME_UNIT_MONTH},
	[GRAIN_QUARTER] = {"quarter", 89 * USECS_PER_DAY, 92 * USECS_PER_DAY, TIME_UNIT_MONTH},
	[GRAIN_YEAR] = {"year", 365 * USECS_PER_DAY, 366 * USECS_PER_DAY, TIME_UNIT_YEAR},
};

const char *
grain_name(Grain grain)
{
	return grains[grain].name;
}

int64
grain_shortest(Grain grain)
{
	return grains[grain].shortest - (grain >= GRAIN_DAY ? CLOCK_CHANGE : 0);
}

int64
grain_longest(Grain grain)
{
	return grains[grain].longest + (grain >= GRAIN_DAY ? CLOCK_CHANGE : 0);
}

Grain
grain_of_builtin(Builtin builtin)
{
	switch (builtin)
	{
		case BUILTIN_INTERVAL_START:
		case BUILTIN_INTERVAL_END:
		case BUILTIN_TIMESTAMP_MS:
		case BUILTIN_START_TIMESTAMP:
		case BUILTIN_END_TIMESTAMP:
			return GRAIN_INSTANT;
		case BUILTIN_ISO_DATETIME:
		case BUILTIN_START_DATETIME:
		case BUILTIN_END_DATETIME:
			return GRAIN_SECOND;
		case BUILTIN_MINUTE:
			return GRAIN_MINUTE;
		case BUILTIN_HOUR:
			return GRAIN_HOUR;
		case BUILTIN_MONTH:
			return GRAIN_MONTH;
		case BUILTIN_YEAR:
			return GRAIN_YEAR;
		default:
			return GRAIN_DAY;
	}
}

Grain
grain_of_field(const char *field)
{
	char *name = asc_tolower(field, strlen(field));
	int unit;

	if (DecodeUnits(0, name, &unit) == UNKNOWN_FIELD && DecodeSpecial(0, name, &unit) != UNITS)
		return GRAIN_INSTANT;
	switch (unit)
	{
		case DTK_SECOND:
			return GRAIN_SECOND;
		case DTK_MINUTE:
			return GRAIN_MINUTE;
		case DTK_HOUR:
			return GRAIN_HOUR;
		case DTK_DAY:
		case DTK_DOW:
		case DTK_ISODOW:
		case DTK_DOY:
			return GRAIN_DAY;
		case DTK_WEEK:
			return GRAIN_WEEK;
		case DTK_MONTH:
			return GRAIN_MONTH;
		case DTK_QUARTER:
			return GRAIN_QUARTER;
		case DTK_YEAR:
		case DTK_ISOYEAR:
			return GRAIN_YEAR;
		default:
			return GRAIN_INSTANT;
	}
}

Grain
grain_of_format(const char *format)
{
	static const struct
	{
		const char *pattern;
		Grain grain;
	} patterns[] = {{"us", GRAIN_INSTANT}, {"ms", GRAIN_INSTANT}, {"ff", GRAIN_INSTANT},
					{"ss", GRAIN_SECOND},  {"mi", GRAIN_MINUTE},  {"hh", GRAIN_HOUR},
					{"d", GRAIN_DAY},      {"j", GRAIN_DAY},      {"w", GRAIN_WEEK},
					{"m", GRAIN_MONTH},    {"q", GRAIN_QUARTER},  {"yy", GRAIN_YEAR}};
	const char *folded = asc_tolower(format, strlen(format));

	for (int i = 0; i < (int) lengthof(patterns); i++)
	{
		if (strstr(folded, patterns[i].pattern) != NULL)
			return patterns[i].grain;
	}
	return GRAIN_INSTANT;
}

static bool
holds_each_interval(Grain grain, const ScriptUse *use)
{
	return use->within != TIME_UNIT_NONE && use->within <= grains[grain].unit;
}

/* ScriptUse has no word for these two, so the first interval has to speak for all. */
static bool
is_several_units(Grain grain)
{
	return grain == GRAIN_WEEK || grain == GRAIN_QUARTER;
}

/* Days that run from 02:00 to 02:00 each reach into two dates, yet :date skips none. */
bool
grain_is_too_fine(Grain grain, const ScriptUse *use)
{
	if (grain <= GRAIN_SECOND || holds_each_interval(grain, use))
		return false;
	return script_use_length(use) > grain_longest(grain) ||
		   (!is_several_units(grain) && use->aligned_to >= grains[grain].unit);
}

bool
grain_is_cut(Grain grain, const ScriptUse *use)
{
	return use->aligned_to < grains[grain].unit ||
		   (is_several_units(grain) && script_use_length(use) < grain_shortest(grain));
}

bool
grain_is_shared(Grain grain, const ScriptUse *use)
{
	return use->runs > 1 && grain_is_cut(grain, use) &&
		   (holds_each_interval(grain, use) || script_use_length(use) < grain_shortest(grain));
}
