// Command driver is one River client for the benchmark.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const riverModule = "github.com/riverqueue/river"

type unitArgs struct {
	Unit int `json:"unit"`
}

func (unitArgs) Kind() string { return "unit" }

type unitWorker struct {
	river.WorkerDefaults[unitArgs]
	witness *witness
}

// Work notes ScheduledAt, because the periodic enqueuer sets it to the time that
// the schedule gave, however early or late it inserts the job.
func (w *unitWorker) Work(_ context.Context, job *river.Job[unitArgs]) error {
	started := time.Now()
	// A retry has a new ScheduledAt, which is no time of the schedule.
	if job.Attempt == 1 {
		w.witness.record(job.Args.Unit, job.ScheduledAt, started)
	}
	return nil
}

// alignedSchedule is due at every multiple of its seconds since 1970. River's own
// PeriodicInterval would count from the moment at which the leader started.
type alignedSchedule struct {
	seconds int64
}

func (s alignedSchedule) Next(after time.Time) time.Time {
	return time.Unix((after.Unix()/s.seconds+1)*s.seconds, 0)
}

func main() {
	if len(os.Args) != 5 {
		exit(2, errors.New("usage: driver URL NAME UNITS PERIOD"))
	}
	units := positive("UNITS", os.Args[3])
	period := positive("PERIOD", os.Args[4])
	if err := run(context.Background(), os.Args[1], os.Args[2], units, period); err != nil {
		exit(1, err)
	}
}

func run(ctx context.Context, url, name string, units, period int) error {
	version, err := riverVersion()
	if err != nil {
		return err
	}
	witness, err := openWitness("witness." + name)
	if err != nil {
		return err
	}
	pool, err := connect(ctx, url)
	if err != nil {
		return fmt.Errorf("cannot use the URL: %w", err)
	}
	driver := riverpgxv5.New(pool)
	// River logs to standard output by default, where only the ready line belongs.
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return fmt.Errorf("cannot create the schema: %w", err)
	}

	workers := river.NewWorkers()
	river.AddWorker(workers, &unitWorker{witness: witness})
	client, err := river.NewClient(driver, &river.Config{
		// The default of 100 ms between fetches would limit throughput and delay starts.
		FetchCooldown: 2 * time.Millisecond,
		// A job that no notification announces would wait up to a second by default.
		FetchPollInterval: 20 * time.Millisecond,
		Logger:            logger,
		// Every client holds all the units, because whichever is leader inserts them.
		PeriodicJobs: periodicJobs(units, period),
		Queues: map[string]river.QueueConfig{
			// A fetch takes one job for each free worker, so many workers mean few queries.
			river.QueueDefault: {MaxWorkers: 1000},
		},
		Workers: workers,
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return fmt.Errorf("cannot start River: %w", err)
	}
	fmt.Println("ready", version)

	_, err = io.Copy(io.Discard, os.Stdin)
	witness.finish()
	return err
}

func connect(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// The default can be as low as 4, which would make fetches wait behind completions
	// and maintenance. Three such pools fit in PostgreSQL's default of 100 connections.
	config.MaxConns = 20
	return pgxpool.NewWithConfig(ctx, config)
}

func periodicJobs(units, period int) []*river.PeriodicJob {
	schedule := alignedSchedule{seconds: int64(period)}
	jobs := make([]*river.PeriodicJob, units)
	for unit := range jobs {
		jobs[unit] = river.NewPeriodicJob(schedule, func() (river.JobArgs, *river.InsertOpts) {
			return unitArgs{Unit: unit}, nil
		}, nil)
	}
	return jobs
}

func riverVersion() (string, error) {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == riverModule {
				return module.Version[len("v"):], nil
			}
		}
	}
	return "", errors.New("the build information does not give River's version")
}

func positive(meaning, text string) int {
	value, err := strconv.Atoi(text)
	if err != nil || value < 1 {
		exit(2, fmt.Errorf("%s must be a number from 1 up, not '%s'", meaning, text))
	}
	return value
}

func exit(status int, err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(status)
}
