package logins_test

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
	"github.com/inkanstore/inkanstore/logins"
)

func ExampleTokens() {
	db, done := testdb.MockApp()
	defer done()
	type User struct{ ID, PasswordHash string }
	if err := db.AutoMigrate(&User{}); err != nil {
		panic(err)
	}
	ctx, newHash := context.Background(), "…"

	resets, err := logins.NewTokens(inkanstore.From(db), "password-reset", 30*time.Minute)
	if err != nil {
		panic(err)
	}
	token, err := resets.Issue(ctx, "42") // the user's id; mail the token in a link
	if err != nil {
		panic(err)
	}

	// The token is used up only if the new password commits.
	setPassword := func(tx *gorm.DB) error {
		id, err := resets.WithTx(tx).Redeem(ctx, token)
		if err != nil {
			return err
		}
		return tx.Model(&User{ID: id}).Update("password_hash", newHash).Error
	}
	fmt.Println(db.Transaction(setPassword))
	fmt.Println(db.Transaction(setPassword))
	// Output:
	// <nil>
	// logins: the token is invalid, used or expired
}

func ExampleWithIndependentTokens() {
	db, done := testdb.MockApp()
	defer done()
	ctx := context.Background()

	invitations, err := logins.NewTokens(inkanstore.From(db), "invitation", 7*24*time.Hour, logins.WithIndependentTokens())
	if err != nil {
		panic(err)
	}
	var sent [3]string
	for i := range sent {
		if sent[i], err = invitations.Issue(ctx, "team-7"); err != nil {
			panic(err)
		}
	}
	fmt.Println(invitations.Redeem(ctx, sent[0]))
	fmt.Println(invitations.Redeem(ctx, sent[1]))
	fmt.Println(invitations.Revoke(ctx, "team-7"))
	_, err = invitations.Redeem(ctx, sent[2])
	fmt.Println(err)
	// Output:
	// team-7 <nil>
	// team-7 <nil>
	// <nil>
	// logins: the token is invalid, used or expired
}

func ExampleAttempts() {
	db, done := testdb.MockApp()
	defer done()
	ctx := context.Background()

	attempts, err := logins.NewAttempts(inkanstore.From(db), "password", 2, 15*time.Minute)
	if err != nil {
		panic(err)
	}
	for _, account := range []string{"alice@example.com", "Alice@example.com", "álice@example.com"} {
		attempt, err := attempts.Allow(ctx, account) // before checking the password
		if err != nil {
			panic(err)
		}
		fmt.Println(attempt.Allowed)
	}
	fmt.Println(attempts.Reset(ctx, "alice@example.com")) // after a login has succeeded
	// Output:
	// true
	// true
	// false
	// <nil>
}
