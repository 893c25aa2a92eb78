package gocronlock_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/jobs/gocronlock"
)

func ExampleNewLocker() {
	db, stop := testdb.MockApp()
	defer stop()
	reports := make(chan string, 1)
	sendReport := func() { reports <- "sent" }

	scheduler, err := gocronlock.NewLocker(inkanstore.From(db), "shop").NewScheduler()
	if err != nil {
		panic(err)
	}
	job, err := scheduler.NewJob(gocron.CronJob("0 6 * * *", false), gocron.NewTask(sendReport), gocron.WithName("report"))
	if err != nil {
		panic(err)
	}
	scheduler.Start()

	if err := job.RunNow(); err != nil {
		panic(err)
	}
	fmt.Println(<-reports, scheduler.Shutdown())
	// Output: sent <nil>
}

func ExampleNewElector() {
	db, stop := testdb.MockApp()
	defer stop()
	ctx := context.Background()

	elector := gocronlock.NewElector(inkanstore.From(db), "shop", inkanstore.LockTTL(15*time.Second))
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
	if err != nil {
		panic(err)
	}
	scheduler.Start()

	// What gocron asks before each job, here and in another process:
	fmt.Println(elector.IsLeader(ctx))
	fmt.Println(gocronlock.NewElector(inkanstore.From(db), "shop").IsLeader(ctx))

	fmt.Println(errors.Join(scheduler.Shutdown(), elector.Resign(ctx)))
	// Output:
	// <nil>
	// gocronlock: this process is not the leader
	// <nil>
}
