package inkanstore_test

import (
	"context"
	"strings"
	"time"

	"github.com/inkanstore/inkanstore"
)

var eventBehaviours = []behaviour{
	everywhere(everySubscriberGetsEachMessage),
	everywhere(channelsStayApart),
	everywhere(earlierMessagesAreNotDelivered),
	everywhere(eachPublishersOrderIsKept),
	everywhere(subscriptionsSayWhyTheyEnded),
	everywhere(lateCommitsArriveAndDelayNothing, rowLocks, lockFreeReads),
	perEngine(reportedSubscribeThenPublishAtOnce),
	perEngine(reportedCommitsOneAndTenSecondsLate, rowLocks),
	perEngine(commitLaterThanTheRetentionArrives, rowLocks),
	perEngine(manyOpenPublishersAreAllFollowed, rowLocks),
	perEngine(hugeIDGapCostsNothing),
	perEngine(largestMessageArrives),
	perEngine(slowReaderIsEndedAlone),
	perEngine(reportedKilledPollerResumes, aServer),
	perEngine(reportedStarvedPollerResumes),
	perEngine(longOutageIsNeverSilent),
	perEngine(listenResetsAfterALoss),
	perEngine(onePollerRunsOnlyWhileNeeded, aServer),
	perEngine(localPublishWakesThePoller),
}

func (f *fixture) subscribe(store *inkanstore.Store, channel string) *inkanstore.Subscription {
	f.t.Helper()
	sub, err := store.Subscribe(f.ctx, channel)
	f.NoError(err)
	f.t.Cleanup(func() { f.NoError(sub.Close()) })
	return sub
}

func (f *fixture) publish(store *inkanstore.Store, channel string, messages ...string) {
	f.t.Helper()
	for _, message := range messages {
		f.NoError(store.Publish(f.ctx, channel, message))
	}
}

func (f *fixture) next(sub *inkanstore.Subscription) (text string) {
	f.t.Helper()
	message := await(f, sub.Messages())
	f.NoError(sub.Err())
	f.NoError(message.Decode(&text))
	return text
}

func (f *fixture) receives(sub *inkanstore.Subscription, want ...string) {
	f.t.Helper()
	for _, message := range want {
		f.Equal(message, f.next(sub))
	}
}

// quiet checks that a subscription has nothing more to give: the next message is a new one.
func (f *fixture) quiet(sub *inkanstore.Subscription, channel string) {
	f.t.Helper()
	f.publish(f.peer, channel, "the end")
	f.receives(sub, "the end")
}

// drain returns why a subscription ended, once it has.
func (f *fixture) drain(sub *inkanstore.Subscription) error {
	return await(f, inBackground(func() error {
		for open := true; open; {
			_, open = <-sub.Messages()
		}
		return sub.Err()
	}))
}

func everySubscriberGetsEachMessage(f *fixture) {
	subs := []*inkanstore.Subscription{f.subscribe(f.store, "channel"), f.subscribe(f.store, "channel"), f.subscribe(f.peer, "channel")}
	f.publish(f.store, "channel", awkward, "", awkward)
	f.NoError(f.peer.Publish(f.ctx, "channel", 1))
	for _, sub := range subs {
		f.receives(sub, awkward, "", awkward)
		f.Error(await(f, sub.Messages()).Decode(new(string)))
	}
}

func channelsStayApart(f *fixture) {
	longName := strings.Repeat("c", 300)
	channels := []string{"a", "A", "a ", awkward, longName, longName + "2"}
	var subs []*inkanstore.Subscription
	for _, channel := range channels {
		subs = append(subs, f.subscribe(f.store, channel))
	}
	f.publish(f.store.Namespace("space"), "a", "in a namespace")
	f.publish(f.store.WithPrefix("other"), "a", "under another prefix")
	for _, channel := range channels {
		f.publish(f.store, channel, channel)
	}
	for i, sub := range subs {
		f.receives(sub, channels[i])
	}
}

func earlierMessagesAreNotDelivered(f *fixture) {
	// The first finds the poller stopped, and the others find it running.
	for range 3 {
		f.publish(f.peer, "channel", "before")
		f.quiet(f.subscribe(f.store, "channel"), "channel")
	}
}

func eachPublishersOrderIsKept(f *fixture) {
	const publishers, each = 16, 5
	sub := f.subscribe(f.peer, "channel")
	f.NoError(together(publishers, func(i int) (err error) {
		for n := 0; n < each && err == nil; n++ {
			err = f.either(i).Publish(f.ctx, "channel", [2]int{i, n})
		}
		return err
	}))
	var expected [publishers]int
	for range publishers * each {
		var got [2]int
		f.NoError(await(f, sub.Messages()).Decode(&got))
		f.Equal(expected[got[0]], got[1])
		expected[got[0]]++
	}
	f.quiet(sub, "channel")
}

func subscriptionsSayWhyTheyEnded(f *fixture) {
	closed := f.subscribe(f.store, "channel")
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	ended, err := f.store.Subscribe(ctx, "channel")
	f.NoError(err)
	f.publish(f.store, "channel", "unread")
	f.NoError(closed.Close())
	cancel()
	f.NoError(f.drain(closed))
	f.ErrorIs(f.drain(ended), context.Canceled)
	f.ErrorIs(errOf(f.store.Subscribe(ctx, "channel")), context.Canceled)
}

// pending publishes in a transaction, and returns the function that commits it.
func (f *fixture) pending(message string) (commit func()) {
	tx := f.begin()
	f.publish(f.store.WithTx(tx), "channel", message)
	return func() { f.NoError(tx.Commit().Error) }
}

func lateCommitsArriveAndDelayNothing(f *fixture) {
	commit := f.pending("late")
	f.publish(f.peer, "channel", "before")
	sub := f.subscribe(f.peer, "channel")
	f.quiet(sub, "channel")
	commit()
	f.receives(sub, "late")
	f.quiet(sub, "channel")
}

func reportedSubscribeThenPublishAtOnce(f *fixture) {
	for _, message := range numbered("message", 1000) {
		sub, err := f.store.Subscribe(f.ctx, "channel")
		f.NoError(err)
		f.publish(f.store, "channel", message)
		f.receives(sub, message)
		f.NoError(sub.Close())
	}
}

func reportedCommitsOneAndTenSecondsLate(f *fixture) {
	sub := f.subscribe(f.peer, "channel")
	commitFirst, commitSecond, undone := f.pending("1 s late"), f.pending("10 s late"), f.begin()
	f.publish(f.store.WithTx(undone), "channel", "rolled back")
	f.quiet(sub, "channel")
	f.NoError(undone.Rollback().Error)

	time.Sleep(time.Second)
	commitFirst()
	f.receives(sub, "1 s late")
	f.quiet(sub, "channel")
	time.Sleep(9 * time.Second)
	commitSecond()
	f.receives(sub, "10 s late")
	f.quiet(sub, "channel")
}

func commitLaterThanTheRetentionArrives(f *fixture) {
	sub, commit := f.subscribe(f.peer, "channel"), f.pending("late")
	sweeper := f.open(inkanstore.WithRetention(time.Second)).store
	f.quiet(sub, "channel")
	f.until("the newer message is swept", func() bool { return f.number(sweeper.Sweep(f.ctx)) > 0 })
	commit()
	f.Zero(f.number(sweeper.Sweep(f.ctx)), "the retention counts from the commit")
	f.receives(sub, "late")
}

func manyOpenPublishersAreAllFollowed(f *fixture) {
	sub, messages := f.subscribe(f.peer, "channel"), numbered("late", 40)
	var commits []func()
	for _, message := range messages {
		commits = append(commits, f.pending(message))
		f.quiet(sub, "channel")
	}
	for i := range messages {
		scattered := i * 7 % len(messages)
		commits[scattered]()
		f.receives(sub, messages[scattered])
	}
	f.quiet(sub, "channel")
}

func hugeIDGapCostsNothing(f *fixture) {
	sub := f.subscribe(f.store, "channel")
	f.quiet(sub, "channel")
	f.NoError(f.db.Create(&inkanstore.Event{
		ID: 1 << 50, Channel: inkanstore.Key(f.prefix + "channel"), Message: `"far ahead"`, At: inkanstore.Time{Time: time.Now()},
	}).Error)
	f.receives(sub, "far ahead")
	if f.onPostgres() { // a sequence does not follow the rows
		f.exec("SELECT setval(pg_get_serial_sequence('inkan_events', 'id'), max(id)) FROM inkan_events")
	}
	f.quiet(sub, "channel")
}

func largestMessageArrives(f *fixture) {
	sub, message := f.subscribe(f.peer, "channel"), f.largest()
	f.publish(f.store, "channel", message)
	f.True(f.next(sub) == message)
}

func slowReaderIsEndedAlone(f *fixture) {
	slow, other := f.subscribe(f.store, "busy"), f.subscribe(f.store, "channel")
	f.publish(f.store, "busy", "x", "x")
	for range 16 { // to twice as many as a reader may fall behind
		f.exec("INSERT INTO inkan_events (c, m, at) SELECT c, m, at FROM inkan_events LIMIT 33000")
	}
	f.quiet(other, "channel")
	f.ErrorIs(f.drain(slow), inkanstore.ErrMessagesLost)
}

// failures returns an option that passes on the background failures of a task.
func failures(task string) (inkanstore.Option, <-chan inkanstore.Observation) {
	seen := make(chan inkanstore.Observation, 1)
	return inkanstore.WithObserver(func(_ context.Context, o inkanstore.Observation) {
		if o.Background && o.Operation == task {
			select {
			case seen <- o:
			default:
			}
		}
	}), seen
}

func reportedKilledPollerResumes(f *fixture) {
	n := f.open()
	n.pool.SetMaxOpenConns(1)
	sub := f.subscribe(n.store, "channel")
	for _, message := range numbered("message", 10) {
		f.kill(column[int](f.t, n.pool, f.dialect().session)[0])
		f.publish(f.peer, "channel", message)
		f.receives(sub, message)
	}
	f.quiet(sub, "channel")
}

func reportedStarvedPollerResumes(f *fixture) {
	observer, failed := failures("poll")
	n := f.open(observer)
	sub := f.subscribe(n.store, "channel")
	feed := f.starve(n)
	f.publish(f.peer, "channel", "first", "second")
	f.ErrorIs(await(f, failed).Err, context.DeadlineExceeded)
	feed()
	f.receives(sub, "first", "second")
	f.quiet(sub, "channel")
}

func longOutageIsNeverSilent(f *fixture) {
	n := f.open(inkanstore.WithRetention(renewable))
	sub := f.subscribe(n.store, "channel")
	feed := f.starve(n)
	f.ErrorIs(f.drain(sub), inkanstore.ErrMessagesLost)
	feed()
	f.until("Subscribe works again", func() bool {
		var err error
		sub, err = n.store.Subscribe(f.ctx, "channel")
		return err == nil
	})
	f.quiet(sub, "channel")
}

func listenResetsAfterALoss(f *fixture) {
	n, heard := f.open(inkanstore.WithRetention(renewable)), make(chan string, 16)
	listening := inBackground(func() error {
		return n.store.Listen(f.ctx, "channel", func(inkanstore.Message) { heard <- "message" }, func() { heard <- "reset" })
	})
	hearsAfterSubscribing := func() {
		f.Equal("reset", await(f, heard))
		f.publish(f.peer, "channel", "")
		f.Equal("message", await(f, heard))
	}
	hearsAfterSubscribing()
	feed := f.starve(n)
	f.Equal("reset", await(f, heard), "at the loss")
	feed()
	hearsAfterSubscribing()
	f.NoError(n.plugin.Close())
	f.ErrorIs(await(f, listening), inkanstore.ErrClosed)
}

func onePollerRunsOnlyWhileNeeded(f *fixture) {
	n, executed := f.openCounting()
	inASecond := func() int {
		before := executed()
		time.Sleep(time.Second)
		return executed() - before
	}
	var subs []*inkanstore.Subscription
	for _, channel := range numbered("channel", 100) {
		subs = append(subs, f.subscribe(n.store, channel))
	}
	f.until("an idle poller backs off", func() bool { polls := inASecond(); return polls > 0 && polls < 25 })
	f.Empty(n.spy.all(), "polls stay out of the app's traces")
	for _, sub := range subs {
		f.NoError(sub.Close())
	}
	f.until("the poller stops", func() bool { return inASecond() == 0 })
}

func localPublishWakesThePoller(f *fixture) {
	store := f.open(inkanstore.WithPollInterval(long), inkanstore.WithRetention(4*long)).store
	sub := f.subscribe(store, "channel")
	f.publish(store, "channel", "wake up")
	f.receives(sub, "wake up")
}
