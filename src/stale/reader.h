/*
 * reader.h
 *		An asset as it is defined now, with what is needed to tell which of its intervals read what.
 *
 * Everything here is called as the asset's owner, under its settings.
 */
#ifndef BACKFILL_READER_H
#define BACKFILL_READER_H

#include "queue/precedence.h"
#include "split/calendar/cron.h"

typedef struct Reader
{
	Asset asset; /* has only its reach, what it declares of that, and how its runs are ordered */
	struct KeptReach *kept;
	Cron cron;
	Zone *zone;
	bool is_unreadable; /* its SQL cannot be analysed, and may read anything */
	bool is_broken;     /* all of it could be when it was defined, but now a table is gone, say */
} Reader;

/*
 * From a row of the view backfill_catalog.reader. If a table of its SQL is locked for longer than
 * lock_timeout, that error is raised; with "may_guess", the reader seems to hide all that it reads.
 */
extern Reader *reader_from_row(const Row *row, Jsonb *settings, bool may_guess);

static inline bool
reader_declares_reach(const Reader *reader)
{
	return reader->asset.reads_back != NULL || reader->asset.reads_ahead != NULL;
}

/* A row may have any time. This is the nearest from which a search stays within the calendar. */
static inline TimestampTz
reader_plausible(TimestampTz at)
{
	const int64 millennium = USECS_PER_DAY * 365250;

	return Max(-5 * millennium, Min(at, 100 * millennium));
}

/* The interval of its schedule that holds an instant. */
extern Slice reader_interval(Reader *reader, TimestampTz at);

/* That interval's extent, which lasts until the next call. */
extern const Extent *reader_extent(Reader *reader, TimestampTz at);

/* The time outside which it has loaded nothing and is about to load nothing. It may be empty. */
extern Span reader_horizon(Reader *reader);

/* What its runs in a span may write, as extent_writes_to_texts gives it. */
extern List *reader_writes(Reader *reader, Slice span, const List *staged);

#endif
