/*
 * registry.h
 *		What our processes share: which databases have work, and what each worker is doing.
 *
 * Only files of this directory look inside. A crash or a restart empties it, so it holds nothing
 * that the tables cannot give back.
 */
#ifndef BACKFILL_REGISTRY_H
#define BACKFILL_REGISTRY_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "reach/reach.h"
#include "runner/slots.h"
#include "split/slice.h"

/* With work at the same moment. */
#define MAX_DATABASES 1024

/* The backfill of a database that is next in line for a worker. */
typedef struct Need
{
	TimestampTz stated_at;   /* 0 if there is none */
	int64 backfill_id;       /* 0 for the watcher */
	int workers;             /* that it has */
	TimestampTz since;       /* when it last got one */
	bool lacks_slot;         /* max_worker_processes is the obstacle */
	TimestampTz answered_at; /* when a worker last left for its sake */
} Need;

/* The state of one database's scheduler. */
typedef struct Service
{
	Oid database;  /* InvalidOid if the entry is free */
	int announced; /* open transactions that will wake it */
	bool wanted;   /* it needs a scheduler, and has none */
	bool served;   /* a scheduler is registered, though perhaps not running yet */
	Latch *latch;  /* of the running one */
	uint64 wakeups;
	bool is_closed;         /* its database has turned the scheduler away */
	TimestampTz not_before; /* when a wanted one has its turn */
	bool only_waits;        /* it gave its slot up with nothing to run, so a commit calls it back */
	bool has_looked;        /* a scheduler has read its tables since this entry was made */
	bool has_other_owners;  /* than the one whom its watcher serves */
	int gentle_backfills;   /* that have runs to do now */
	TimestampTz had_worker_at;
	Need need;
} Service;

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_STARTING,
	SLOT_RUNNING,
	SLOT_LEAVING,
	SLOT_EXITED /* kept until the scheduler has seen how it ended */
} SlotState;

typedef struct HeldRun
{
	int64 run_id; /* 0 if there is none */
	Slice slice;
	WriteSummary writes; /* of the asset that is claimed */
} HeldRun;

#define MAX_TARGETS 32

/* A worker or a watcher. */
typedef struct Slot
{
	SlotState state;
	uint32 generation;
	Oid database;
	TimestampTz requested_at;
	WorkerView worker;
	volatile sig_atomic_t interruption;
	bool counts_as_load;

	bool suspected_of_crash;
	int target_count; /* above MAX_TARGETS, it is taken to write every table */
	uint32 targets[MAX_TARGETS];
	HeldRun current;
	HeldRun next;              /* claimed in the transaction that is finishing the current one */
	HeldRun refused;           /* the last that it could not have */
	TimestampTz refused_since; /* 0 unless it is waiting for that */
} Slot;

/* The samples of the load (load.c) in a tenth of a second. */
typedef struct LoadPeriod
{
	int64 number; /* since the epoch */
	int samples;
	int working; /* the sum of what they found */
} LoadPeriod;

#define LOAD_PERIODS 10

/* A connection that has read a backfill's status. The earliest makes room for another. */
typedef struct Reader
{
	int pid;
	int excused_samples;
} Reader;

#define MAX_READERS 64

typedef struct Registry
{
	LWLock lock; /* for everything here. Nothing that can raise an error is done under it */
	int tranche;
	TimestampTz created_at;
	bool has_launcher;
	bool swept;          /* the launcher has asked for a scheduler in every database */
	XLogRecPtr replayed; /* by the standby that was last seen to be furthest behind */
	TimestampTz replayed_since;
	LoadPeriod load[LOAD_PERIODS];
	Reader readers[MAX_READERS];
	uint32 readers_seen;
	int service_count;
	Service services[MAX_DATABASES];
	int slot_count;
	Slot slots[FLEXIBLE_ARRAY_MEMBER];
} Registry;

/* Twice as many as there can be workers, since those that have exited keep theirs a while. */
extern int registry_slot_count(void);

/* Attaches to it first if need be, which can raise an error. */
extern Registry *registry_lock(void);
extern void registry_unlock(void);

/* The rest need the lock. */

/* NULL if the database has no entry and, with "create", there is no room for one. */
extern Service *registry_service(Registry *registry, Oid database, bool create);

/* Workers and watchers that have not exited, in one database or (InvalidOid) in all. */
extern int registry_count_workers(const Registry *registry, Oid database);

extern bool need_is_stated(const Need *need, TimestampTz now);

/* The slot of the process that calls. */
extern Slot *slot_own(void);

/* Register a worker, or with backfill_id 0 a watcher. False if the postmaster has no slot. */
extern bool slots_register(Registry *registry, int64 backfill_id, Oid owner, TimestampTz now);

/* Whether one more process of ours would leave one of max_worker_processes for others. */
extern bool slots_leave_spare(const Registry *registry);
extern bool slots_spare_is_needed(void);

/* Databases, other than this one, for which a scheduler is registered. */
extern int service_count_others(const Registry *registry, Oid database);

#endif
