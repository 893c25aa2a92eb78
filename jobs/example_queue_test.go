package jobs_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkanstoretest"
	"github.com/inkanstore/inkanstore/jobs"
	"github.com/inkanstore/inkanstore/jobs/jobstest"
)

type (
	Mail    struct{ To string }
	Order   struct{ Email string }
	Invoice struct{ OrderID int }
)

func ExampleDefine() {
	db, stop := mockApp()
	defer stop()
	if err := db.AutoMigrate(&Order{}); err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	order := Order{Email: "alice@example.com"}
	send := func(_ context.Context, mail Mail) error {
		defer cancel()
		_, err := fmt.Println("mail to", mail.To)
		return err
	}

	manager, err := jobs.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	mail := jobs.Define(manager, "mail", func(ctx context.Context, job *jobs.Job[Mail]) error {
		return send(ctx, job.Args)
	})

	// The job exists if, and only if, the order does.
	err = db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&order).Error; err != nil {
			return err
		}
		_, err := mail.WithTx(tx).Enqueue(ctx, Mail{To: order.Email})
		return err
	})
	if err != nil {
		panic(err)
	}

	// In any number of processes, until ctx ends:
	if err := manager.Work(ctx); err != nil {
		panic(err)
	}
	// Output: mail to alice@example.com
}

func ExampleJob_Transaction() {
	db, stop := mockApp()
	defer stop()
	manager, err := jobs.New(inkanstore.From(db))
	if err != nil || db.AutoMigrate(&Invoice{}) != nil {
		panic(err)
	}

	invoice := jobs.Define(manager, "invoice", func(ctx context.Context, job *jobs.Job[int]) error {
		return job.Transaction(ctx, func(tx *gorm.DB) error {
			return tx.Create(&Invoice{OrderID: job.Args}).Error
		})
	})

	if _, err := invoice.Enqueue(context.Background(), 7); err != nil {
		panic(err)
	}
	fmt.Println(manager.RunDue(context.Background()))
	// Output: 1 <nil>
}

func ExampleKind_Schedule() {
	db, stop := mockApp()
	defer stop()
	manager, err := jobs.New(inkanstore.From(db))
	if err != nil {
		panic(err)
	}
	mail := jobs.Define[Mail](manager, "mail", nil)

	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		panic(err)
	}
	err = mail.Schedule("morning report", "0 6 * * MON-FRI", berlin, Mail{To: "team@example.com"})

	fmt.Println(err)
	// Output: <nil>
}

func TestTheManualsTest(t *testing.T) {
	ctx := t.Context()
	sendMail := func(context.Context, *jobs.Job[Mail]) error { return nil }

	db := inkanstoretest.NewSQLite(t)
	manager, err := jobs.New(inkanstore.From(db))
	assert.NoError(t, err)
	mail := jobs.Define(manager, "mail", sendMail)

	_, err = mail.Enqueue(ctx, Mail{To: "alice"}, jobs.Delay(time.Hour))
	assert.NoError(t, err)
	assert.Equal(t, []Mail{{To: "alice"}}, jobstest.Enqueued(t, manager, mail))
	assert.Equal(t, 0, jobstest.RunDue(t, manager))

	inkanstoretest.Advance(t, db, time.Hour)
	assert.Equal(t, 1, jobstest.RunDue(t, manager))
}
