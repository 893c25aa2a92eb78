package ginsessions_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/gin-contrib/sessions"
	"github.com/gin-gonic/gin"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkangin/ginsessions"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func init() { gin.SetMode(gin.ReleaseMode) }

var errWrongPassword = errors.New("wrong password")

func checkPassword(_, password string) error {
	if password != "right" {
		return errWrongPassword
	}
	return nil
}

func Example() {
	db, done := testdb.MockApp()
	defer done()

	store := ginsessions.New(inkanstore.From(db))
	router := gin.New()
	router.Use(sessions.Sessions("session", store))

	router.POST("/login", func(c *gin.Context) {
		user := c.PostForm("user")
		err := ginsessions.LoginIf(sessions.Default(c), user, func() error {
			return checkPassword(user, c.PostForm("password"))
		})
		if errors.Is(err, errWrongPassword) {
			c.Status(http.StatusUnauthorized)
		} else if err != nil {
			_ = c.AbortWithError(http.StatusServiceUnavailable, err)
		}
	})
	router.GET("/me", func(c *gin.Context) {
		user, err := ginsessions.User(sessions.Default(c))
		if err != nil {
			_ = c.AbortWithError(http.StatusServiceUnavailable, err)
			return
		}
		c.JSON(http.StatusOK, user)
	})

	site := httptest.NewTLSServer(router)
	defer site.Close()
	browser := newBrowser(site)
	for _, password := range []string{"wrong", "right"} {
		fmt.Println(browser.post("/login", "user=alice&password="+password).StatusCode, browser.get("/me"))
	}
	// Output:
	// 401 ""
	// 200 "alice"
}
