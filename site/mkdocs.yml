# pages.py copies this beside the pages, and adds the menu.
site_name: Tenon
docs_dir: pages
site_dir: ../site
use_directory_urls: false
extra_css: [style.css]
extra: {generator: false}

theme:
  name: material
  font: false # so that the site loads nothing from elsewhere
  features: [navigation.tabs, navigation.indexes, search.highlight]
  palette: {primary: blue grey, accent: deep orange}

plugins:
  - search:
      separator: '[\s\-,.:;!?=<>&*/()\[\]{}"`]+'

markdown_extensions:
  - attr_list
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight: {guess_lang: false}
  - pymdownx.superfences
