/*
 * cron.c
 *		Turns a cron line, or a step on the clock's grid, into the values that each field matches.
 */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/datetime.h"

#include "split/calendar/cron.h"

#define MAX_SCHEDULE_LENGTH 1000
#define CRON_FIELDS 5
#define LEAP_YEAR 1 /* as an index into day_tab */

typedef enum FieldNumber
{
	MINUTE_FIELD,
	HOUR_FIELD,
	DAY_FIELD,
	MONTH_FIELD,
	WEEKDAY_FIELD
} FieldNumber;

typedef struct Field
{
	const char *label;
	int min;
	int max;
	const char *const *names; /* of min, min + 1 and so on, ending in NULL */
} Field;

static const char *const month_names[] = {"january",  "february", "march",  "april",     "may",
										  "june",     "july",     "august", "september", "october",
										  "november", "december", NULL};
static const char *const weekday_names[] = {"sunday",   "monday", "tuesday",  "wednesday",
											"thursday", "friday", "saturday", NULL};

static const Field fields[CRON_FIELDS] = {
	[MINUTE_FIELD] = {"minute", 0, 59, NULL},
	[HOUR_FIELD] = {"hour", 0, 23, NULL},
	[DAY_FIELD] = {"day of month", 1, 31, NULL},
	[MONTH_FIELD] = {"month", 1, 12, month_names},
	[WEEKDAY_FIELD] = {"day of week", 0, 7, weekday_names},
};

static const struct
{
	const char *name;
	const char *line;
} named_schedules[] = {
	{"hourly", "0 * * * *"},   {"daily", "0 0 * * *"},   {"midnight", "0 0 * * *"},
	{"weekly", "0 0 * * 0"},   {"monthly", "0 0 1 * *"}, {"yearly", "0 0 1 1 *"},
	{"annually", "0 0 1 1 *"},
};

static void
refuse(const char *schedule, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid schedule \"%s\"", schedule), errdetail_internal("%s", detail),
			hint != NULL ? errhint("%s", hint) : 0);
}

static uint64
every(int stride, int first, int last)
{
	uint64 bits = 0;

	for (int value = first; value <= last; value += stride)
		bits |= CRON_BIT(value);
	return bits;
}

/* Ends the text at the first separator and returns what follows it, or NULL if there is none. */
static char *
cut_at(char *text, char separator)
{
	char *found = strchr(text, separator);

	if (found == NULL)
		return NULL;
	*found = '\0';
	return found + 1;
}

/* Returns -1 for anything but a small number. */
static int
read_number(const char *text)
{
	size_t length = strlen(text);

	if (length == 0 || length > 9 || strspn(text, "0123456789") != length)
		return -1;
	return (int) strtol(text, NULL, 10);
}

static int
parse_value(const char *schedule, const Field *field, const char *text)
{
	int value = read_number(text);

	for (int i = 0; field->names != NULL && field->names[i] != NULL; i++)
	{
		if (pg_strcasecmp(text, field->names[i]) == 0 ||
			(strlen(text) == 3 && pg_strncasecmp(text, field->names[i], 3) == 0))
			return field->min + i;
	}
	if (value < field->min || value > field->max)
		refuse(schedule,
			   psprintf("The %s must be %sfrom %d to %d, not \"%s\".", field->label,
						field->names != NULL ? "a name or " : "", field->min, field->max, text),
			   strcmp(text, "?") == 0 ? "Write * in place of ?." : NULL);
	return value;
}

/* Cron itself takes "every 90 minutes" and fires hourly, which is never what was meant. */
static int
parse_stride(const char *schedule, const Field *field, const char *text)
{
	int stride = read_number(text);
	int limit = field->max - field->min + 1;

	if (stride < 1 || stride > limit)
		refuse(schedule,
			   psprintf("The number after \"/\" in the %s must be from 1 to %d, not \"%s\".",
						field->label, limit, text),
			   stride > limit ? "Use step for intervals that cron cannot spell." : NULL);
	return stride;
}

/* One member of a list: a star, a value or a range, perhaps with a stride. */
static uint64
parse_item(const char *schedule, const Field *field, char *text)
{
	char *stride_text;
	char *last_text;
	int stride;
	int first;
	int last;

	if (field == &fields[DAY_FIELD] && (strcmp(text, "$") == 0 || pg_strcasecmp(text, "L") == 0))
		return CRON_LAST_DAY;

	stride_text = cut_at(text, '/');
	stride = stride_text != NULL ? parse_stride(schedule, field, stride_text) : 1;
	if (strcmp(text, "*") == 0)
		return every(stride, field->min, field->max);

	last_text = cut_at(text, '-');
	first = parse_value(schedule, field, text);
	if (last_text == NULL)
		return every(stride, first, stride_text != NULL ? field->max : first);

	last = parse_value(schedule, field, last_text);
	if (field == &fields[WEEKDAY_FIELD] && first > 0 && last == 0)
		last = 7;
	if (last < first)
		refuse(schedule,
			   psprintf("The range %s-%s in the %s runs backwards.", text, last_text, field->label),
			   "Write it as two ranges with a comma between them.");
	return every(stride, first, last);
}

static uint64
parse_field(const char *schedule, FieldNumber number, char *const *words)
{
	uint64 bits = 0;
	char *rest;

	for (char *item = pstrdup(words[number]); item != NULL; item = rest)
	{
		rest = cut_at(item, ',');
		bits |= parse_item(schedule, &fields[number], item);
	}
	return bits;
}

/* Stores the first CRON_FIELDS words, and returns how many there are in all. */
static int
split_words(const char *line, char **words)
{
	int count = 0;

	while (*line != '\0')
	{
		size_t length = 0;

		while (line[length] != '\0' && !scanner_isspace(line[length]))
			length++;
		if (length > 0 && count++ < CRON_FIELDS)
			words[count - 1] = pnstrdup(line, length);
		line += Max(length, 1);
	}
	return count;
}

static void
find_fields(const char *schedule, char **words)
{
	int count = split_words(schedule, words);

	for (size_t i = 0; count == 1 && i < lengthof(named_schedules); i++)
	{
		if (pg_strcasecmp(words[0] + (words[0][0] == '@'), named_schedules[i].name) == 0)
			count = split_words(named_schedules[i].line, words);
	}
	if (count > CRON_FIELDS)
		refuse(schedule,
			   psprintf("It has %d fields, and a cron line has five: minute, hour, day of month, "
						"month and day of week.",
						count),
			   "Leave out the seconds and the year of a Quartz line, and write * in place of ?.");
	if (count < CRON_FIELDS)
		refuse(schedule,
			   "A schedule is a cron line of five fields, or one of hourly, daily, weekly, monthly "
			   "and yearly.",
			   "Use step for a length of time.");
}

/* Every date falls on every weekday in some year, so only the lengths of months matter. */
static bool
ever_fires(const Cron *cron)
{
	for (int month = 1; month <= MONTHS_PER_YEAR; month++)
	{
		uint64 possible = CRON_LAST_DAY | every(1, 1, day_tab[LEAP_YEAR][month - 1]);

		if ((cron->months & CRON_BIT(month)) != 0 && (cron->days & possible) != 0)
			return true;
	}
	return cron->either_day;
}

Cron
cron_parse(const char *schedule)
{
	char *words[CRON_FIELDS];
	Cron cron;

	if (strlen(schedule) > MAX_SCHEDULE_LENGTH)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("schedule is too long"),
				errdetail("The limit is %d bytes.", MAX_SCHEDULE_LENGTH));
	find_fields(schedule, words);

	cron.seconds = CRON_BIT(0);
	cron.minutes = parse_field(schedule, MINUTE_FIELD, words);
	cron.hours = parse_field(schedule, HOUR_FIELD, words);
	cron.days = parse_field(schedule, DAY_FIELD, words);
	cron.months = parse_field(schedule, MONTH_FIELD, words);
	cron.weekdays = parse_field(schedule, WEEKDAY_FIELD, words);
	if ((cron.weekdays & CRON_BIT(7)) != 0)
		cron.weekdays |= CRON_BIT(0);

	/* Vixie's cron looks only at the first character, so a star with a stride counts as a star. */
	cron.either_day = words[DAY_FIELD][0] != '*' && words[WEEKDAY_FIELD][0] != '*';

	if (!ever_fires(&cron))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("schedule \"%s\" never fires", schedule),
				errdetail("None of its months has such a day."),
				errhint("Write L for the last day of a month."));
	return cron;
}

/* If the length is a whole number of units that divides the cycle, sets the field to match. */
static bool
divides_cycle(int64 length, int64 unit, int first, int cycle, uint64 *field)
{
	if (length % unit != 0 || cycle % (length / unit) != 0)
		return false;
	*field = every((int) (length / unit), first, first + cycle - 1);
	return true;
}

/* Finds the schedule that spells a valid step; false if the step is not on the clock's grid. */
bool
cron_from_step(const Interval *step, Cron *cron)
{
	*cron = cron_parse("* * * * *");

	if ((step->month != 0) + (step->day != 0) + (step->time != 0) != 1)
		return false;
	if (step->time != 0 &&
		(divides_cycle(step->time, USECS_PER_SEC, 0, SECS_PER_MINUTE, &cron->seconds) ||
		 divides_cycle(step->time, USECS_PER_MINUTE, 0, MINS_PER_HOUR, &cron->minutes)))
		return true;

	/* 24 hours are elapsed time, which a day is not. */
	cron->minutes = CRON_BIT(0);
	if (step->time != 0)
		return step->time < USECS_PER_DAY &&
			   divides_cycle(step->time, USECS_PER_HOUR, 0, HOURS_PER_DAY, &cron->hours);

	cron->hours = CRON_BIT(0);
	if (step->day != 0)
		return step->day == 1;

	cron->days = CRON_BIT(1);
	return divides_cycle(step->month, 1, 1, MONTHS_PER_YEAR, &cron->months);
}
