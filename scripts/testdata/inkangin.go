// An app that uses both packages of the Gin module, for check-consumer.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/gin-contrib/sessions"
	"github.com/gin-gonic/gin"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/inkangin"
	"github.com/inkanstore/inkanstore/inkangin/ginsessions"
	"github.com/inkanstore/inkanstore/ratelimit"
)

func main() {
	db, err := gorm.Open(mysql.Open(os.Getenv("MYSQL_DSN")))
	check(err)
	check(db.Use(inkanstore.New()))
	store := inkanstore.From(db).Namespace(time.Now().String()) // each run has a limit of its own
	limiter, err := ratelimit.New(store, "api", 1, time.Minute)
	check(err)

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(inkangin.Adapt(limiter.Middleware()), sessions.Sessions("session", ginsessions.New(store)))
	router.GET("/", func(c *gin.Context) { check(ginsessions.Login(sessions.Default(c), "alice")) })
	first, second := httptest.NewRecorder(), httptest.NewRecorder()
	router.ServeHTTP(first, httptest.NewRequest(http.MethodGet, "/", nil))
	router.ServeHTTP(second, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(first.Result().Cookies()[0].Name, first.Code, second.Code)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
